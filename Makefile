# Every target sets up .venv first. `make help` lists them.

PYTHON ?= $(shell command -v python3.11 || command -v python3)
OUT ?= runs
BIN := .venv/bin
READY := .venv/.installed
MODULE := $(BIN)/python -m retinacast.experiments

# DATA names a data set's folder, or a table in it.
table = $(if $(DATA),$(if $(wildcard $(DATA)/$1),$(DATA)/$1,$(DATA)),$(error Name the data set: make $@ DATA=path/to/folder))
overrides = $(foreach setting,$(SET),--set $(setting))
compare_captions = $(MODULE).caption_comparison "$(call table,captions.csv)" --out $(OUT)/$@ $(if $(GLOVE),--glove "$(GLOVE)")

.DEFAULT_GOAL := help
.PHONY: help install demo test lint grape simulated-checks discs caption-odir caption-medpix bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-18s%s\n", $$1, $$2 }' Makefile

install: $(READY) ## Create .venv and install retinacast in it

$(READY): pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

demo: $(READY) ## Simulate a cohort, then train, forecast, describe and report
	@$(BIN)/retinacast demo --out $(OUT)/demo

test: $(READY) ## Run the tests
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(READY) ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

grape: $(READY) ## Cross-validate on GRAPE: DATA=folder [SET="key=value ..."]
	$(MODULE).evaluation.cross_validation "$(call table,visits.csv)" --out $(OUT)/grape $(overrides)

simulated-checks: $(READY) ## Measure calibration and Grad-CAM on a large simulated cohort
	TF_ENABLE_ONEDNN_OPTS=0 $(MODULE).simulated_checks --out $(OUT)/$@ $(overrides)

discs: $(READY) ## Score the disc finder: DATA="folder ...", each with a discs.csv
	$(MODULE).disc_accuracy $(or $(DATA),$(error Name the data sets: make discs DATA="path/to/idrid path/to/grape"))

caption-odir: $(READY) ## Compare keyword encoders on ODIR: DATA=folder [GLOVE=file]
	$(compare_captions) $(overrides)

caption-medpix: $(READY) ## Compare keyword encoders on MedPix: DATA=folder [GLOVE=file]
	$(compare_captions) --set view=whole --set max_words=50 --set epochs=12 $(overrides)

bench: $(READY) ## Time preparing photographs, and beam search with the demo's captioner or RUN=folder
	$(MODULE).benchmarks.photographs
	$(MODULE).benchmarks.beams "$(or $(RUN),$(OUT)/demo/captioner)"
