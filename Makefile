# Every target sets up its virtual environment first. `make help` lists them.

PYTHON ?= $(shell command -v python3.11 || command -v python3)
OUT ?= runs
BIN := .venv/bin
READY := .venv/.installed
LOWEST := .venv-lowest
LOCKER := build/lock
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
MODULE := $(BIN)/python -m retinacast.experiments

# DATA names a data set's folder, or a table in it.
table = $(if $(DATA),$(if $(wildcard $(DATA)/$1),$(DATA)/$1,$(DATA)),$(error Name the data set: make $@ DATA=path/to/folder))
overrides = $(foreach setting,$(SET),--set $(setting))
glove = $(if $(GLOVE),--set "glove_file=$(GLOVE)")

GLIM := $(addprefix glim-,table2 table4 table5 table6 table7 table8 fig5 fig6)
CAPTION := $(addprefix caption-,table1 table2 fig3)
# $1 is the data, if any, and $2 the experiment, if it is not the target.
sweep = $(BIN)/retinacast sweep $(or $2,$@) $(if $1,--data "$1") $(common)
common = --out $(OUT)/sweeps $(if $(PRESET),--preset $(PRESET)) $(if $(SEEDS),--seeds $(SEEDS)) $(overrides) $(FLAGS)

.DEFAULT_GOAL := help
.PHONY: help install lock demo test test-all test-lowest lint grape simulated-checks discs caption-odir caption-medpix bench
.PHONY: rotterdam uwhvf covariates survival-checks outliner time-mechanisms
.PHONY: $(GLIM) glim-table3 glim-table3-sizes $(CAPTION) caption-checks reproduce grape-models

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-18s%s\n", $$1, $$2 }' Makefile
	@echo "The papers' targets take DATA, PRESET, SEEDS, SET, GLOVE and FLAGS: see docs/experiments.md."

install: $(READY) ## Create .venv and install retinacast in it

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(PIP) --no-deps --requirement requirements.lock
	$(PIP) --no-deps --no-build-isolation --editable .
	touch $@

lock: ## Refresh requirements.lock to the newest versions that requirements.txt allows
	$(PYTHON) -m venv $(LOCKER)
	$(LOCKER)/bin/pip install --quiet --disable-pip-version-check --upgrade uv
	$(LOCKER)/bin/uv pip compile --quiet --upgrade --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" --extra dev --extra dask --extra onnx pyproject.toml --output-file requirements.lock

demo: $(READY) ## Simulate a cohort, then train, forecast, describe and report
	@$(BIN)/retinacast demo --out $(OUT)/demo

# Each of the two processes has a core, so further threads would only wait for each other.
pytest = TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	$1/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test: $(READY) ## Run the quick tests
	$(call pytest,$(BIN)) -m "not slow"

test-all: $(READY) ## Run every test, the slow ones too
	$(call pytest,$(BIN))

# The test tools have no lower bounds, so they come second, at the newest that suits the lowest requirements.
$(LOWEST)/.installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet --disable-pip-version-check uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct -r requirements.txt --editable '.[dask,onnx]'
	$(LOWEST)/bin/uv pip freeze --quiet --python $(LOWEST) --exclude-editable --exclude setuptools > $(LOWEST)/versions.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/versions.txt --editable '.[dev]'
	touch $@

test-lowest: $(LOWEST)/.installed ## Run the quick tests with the lowest version of each requirement
	$(call pytest,$(LOWEST)/bin) -m "not slow"

lint: $(READY) ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

glim-table2: ## GLIM-Net and its baselines
glim-table3: ## Tumor-CIFAR [DATA=folder or zip of CIFAR-10's images]
glim-table3-sizes: ## Its GLIM-Net against resolution, width and depth
glim-table4: ## GLIM-Net without each of its parts
glim-table5: ## Where A starts
glim-table6: ## Where B starts
glim-table7: ## The longest gap, delta
glim-table8: ## C-GLIM-Net, one and two visits ahead
glim-fig5: ## ROC, loss and accuracy in training
glim-fig6: ## C-GLIM-Net's risk between two visits
caption-table1: ## Keyword encoders, with VGG16 in the paper
caption-table2: ## Keyword encoders and beams, with VGG19 in the paper
caption-fig3: ## Some drafts beside their references

$(GLIM): $(READY)
	$(call sweep,$(or $(SIGF),$(DATA)))

glim-table3 glim-table3-sizes: $(READY)
	$(call sweep,$(or $(CIFAR),$(DATA)))

$(CAPTION): $(READY)
	$(call sweep,$(or $(DEEPEYENET),$(DATA))) $(glove)

reproduce: $(READY) ## All twelve, on one page [SIGF=folder DEEPEYENET=folder CIFAR=folder or zip]
	$(if $(DATA),$(error There are three data sets. Name each with SIGF=, DEEPEYENET= or CIFAR=))
	$(BIN)/retinacast reproduce $(if $(SIGF),--sigf "$(SIGF)") $(if $(DEEPEYENET),--deepeyenet "$(DEEPEYENET)") \
		$(if $(CIFAR),--cifar "$(CIFAR)") $(glove) $(common)

grape-models: $(READY) ## Compare the sequence models on GRAPE: DATA=folder
	$(BIN)/retinacast sweep sequence-models --out $(OUT)/sweeps --data "$(call table,visits.csv)" $(overrides) $(FLAGS)

grape: ## Cross-validate on GRAPE: DATA=folder [SET="key=value ..."]
rotterdam: ## Cross-validate on Rotterdam's visual fields: DATA=folder [SET="key=value ..."]
uwhvf: ## GLIM-Net's Tables II and IV to VII on UWHVF's visual fields: DATA=folder [SET=covariate_shortcut=true]
covariates: ## Measure what covariates and photographs add to each other: DATA=GRAPE's folder

grape rotterdam uwhvf covariates: $(READY)
	$(call sweep,$(call table,visits.csv))

time-mechanisms: $(READY) ## Table IV with paired intervals [DATA=a table; else simulated eyes]
	$(if $(RUN),$(error RUN is gone. Give the run's table as DATA, and its settings in SET))
	$(if $(DATA),$(call sweep,$(call table,visits.csv)),$(call sweep,,$@-simulated))

survival-checks: $(READY) ## Compare the risks of converting, and their intervals, with a simulator's truth
	$(MODULE).studies.survival_checks $(overrides)

simulated-checks: $(READY) ## Measure calibration and Grad-CAM on a large simulated cohort
	$(MODULE).studies.simulated_checks --out $(OUT)/$@ $(overrides)

discs: $(READY) ## Score the disc finder: DATA="folder ...", each with a discs.csv
	$(MODULE).studies.disc_accuracy $(or $(DATA),$(error Name the data sets: make discs DATA="path/to/idrid path/to/grape"))

outliner: $(READY) ## Fit and score the disc and cup model: DATA=GRAPE's folder, or a folder of outlines
	$(MODULE).studies.outliner "$(or $(DATA),$(error Name the outlines: make outliner DATA=path/to/folder))" --out $(OUT)/outliner $(FLAGS)

caption-checks: $(READY) ## Measure a captioner's attention and use of new keywords on simulated eyes
	$(MODULE).studies.caption_checks --out $(OUT)/$@ $(overrides)

caption-odir: $(READY) ## Compare keyword encoders on ODIR: DATA=folder [GLOVE=file]
	$(call sweep,$(call table,captions.csv)) $(glove)

caption-medpix: $(READY) ## Compare keyword encoders on MedPix: DATA=folder [GLOVE=file]
	$(call sweep,$(call table,captions.csv)) $(glove)

bench: $(READY) ## Measure speed and memory [DATA=GRAPE's folder RUN=a captioner's PARTS="step scale ..."]
	$(MODULE).benchmark $(PARTS) $(if $(DATA),--data "$(call table,visits.csv)") $(if $(RUN),--run "$(RUN)")
