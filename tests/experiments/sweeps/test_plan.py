"""Experiment files, up to the point where training would begin."""

import re
import subprocess
from pathlib import Path

import pytest

from retinacast.errors import InputError
from retinacast.experiments.sweeps.experiment import PAPERS, find, load
from retinacast.experiments.sweeps.plan import plan_rows, with_runs
from retinacast.experiments.sweeps.reproduce import EXPERIMENTS
from retinacast.settings import resolve
from tests.caption_tables import write_caption_table

ROOT = Path(__file__).parents[3]


def planned(name, preset=None, **overrides):
    experiment = load(find(name))
    return {each.row.name: each for each in plan_rows(experiment, preset, experiment.seeds, overrides)}


@pytest.mark.parametrize("name", sorted(path.stem for path in PAPERS.glob("*.toml")))
def test_our_experiments_are_sound_with_their_own_preset_and_the_papers(name, capsys):
    for preset in (None, "paper"):
        assert planned(name, preset)
    assert capsys.readouterr().err == ""


def test_make_has_a_target_for_each_table_of_the_papers():
    command = ["make", "--dry-run", *EXPERIMENTS, "reproduce", "SIGF=sigf", "CIFAR=cifar.zip", "PRESET=paper"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    data = dict(re.findall(r'retinacast sweep (\S+) +(?:--data "(.*?)")?.*--preset paper', printed))
    assert data == {
        name: {"sigf": "sigf", "cifar": "cifar.zip"}.get(kind, "") for name, kind in EXPERIMENTS.items()
    }
    assert re.search(r'reproduce --sigf "sigf"[\s\\]+--cifar "cifar.zip".*--preset paper', printed)


def test_with_the_paper_preset_a_row_is_the_papers_protocol():
    rows = planned("glim-table4", "paper")
    assert rows["GLIM-Net"].settings == [
        resolve("glim", "paper", seed=seed, calibrate=False) for seed in (0, 1, 2)
    ]
    assert rows["w/o TPE"].settings[0] == resolve("glim", "paper", time_encoding=False, calibrate=False)
    assert rows["GLIM-Net"].requests[0].protocol == "clips"
    assert planned("glim-table5", "paper")["initial_a = 0.9"].settings[0] == rows["GLIM-Net"].settings[0]
    assert planned("glim-table8", "paper")["DeepGF"].settings[0].target_visit == 5
    for name, encoder in (("caption-table1", "vgg16"), ("caption-table2", "vgg19")):
        assert planned(name)["GPT-2, 1 beam"].settings[0].decoder == "bilstm"
        assert planned(name, "paper")["GPT-2, 1 beam"].settings == [
            resolve("captioner", "paper", image_encoder=encoder)
        ]


def test_the_command_line_wins_over_the_base_and_a_row_over_both():
    rows = planned("glim-table4", epochs="3", image_encoder="resnet18")
    assert [(each.settings[0].epochs, each.settings[0].image_encoder) for each in rows.values()][:2] == [
        (3, "linear"),
        (3, "resnet18"),
    ]


def test_a_setting_that_nothing_reads_is_no_ablation():
    with pytest.raises(InputError, match="initial_a has no effect, since it applies only when"):
        planned("glim-table5", time_attention="false")
    with pytest.raises(InputError, match="initial_a has no effect, since every row sets it"):
        planned("glim-table5", initial_a="7")
    rows = planned("glim-table4", initial_a="7")
    assert rows["w/o TMSA"].settings == planned("glim-table4")["w/o TMSA"].settings
    assert rows["GLIM-Net"].settings[0].initial_a == 7


@pytest.mark.parametrize(
    ("setting", "value", "file"),
    [
        ("encoder_weights", "vgg.h5", "vgg.h5"),
        ("gpt2_weights", "gpt2", "gpt2/vocab.json"),
        ("image_encoder", "vit", "vit/config.json"),
    ],
)
def test_a_runs_name_follows_the_content_of_local_weights(setting, value, file, tmp_path):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    names = []
    for content in ("one", "two", "one"):
        (tmp_path / file).write_text(content)
        (row,) = planned("caption-fig3", "paper", **{setting: tmp_path / value}).values()
        names.append(with_runs(row, load(find("caption-fig3")), "data", (), tmp_path).runs[0].name)
    assert names[0] == names[2] != names[1]


def test_finding_gloves_file_renames_no_run_of_another_row(tmp_path):
    (glove := tmp_path / "glove.txt").write_text("drusen 1 0\n")
    before, after = planned("caption-odir"), planned("caption-odir", glove_file=glove)
    assert before["GloVe, 1 beam"].skipped and not after["GloVe, 1 beam"].skipped
    assert before["GPT-2, 1 beam"].settings == after["GPT-2, 1 beam"].settings


def test_the_manuals_ablation_is_short_and_sound(tmp_path):
    text = re.search("```toml\n(.*?)```", (ROOT / "docs" / "experiments.md").read_text("utf-8"), re.DOTALL)[1]
    (tmp_path / "mine.toml").write_text(text)
    assert (len(text.splitlines()) <= 12, len(planned(tmp_path / "mine.toml"))) == (True, 6)


@pytest.mark.parametrize("target", ["grape", "rotterdam", "covariates", "time-mechanisms"])
def test_make_gives_a_study_the_visit_table(target, tmp_path):
    (tmp_path / "visits.csv").touch()
    command = ["make", "--dry-run", target, f"DATA={tmp_path}"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.search(f'sweep {target} .*--data "{tmp_path}/visits.csv"', printed), printed
    assert load(find(target)).folds == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "mine.toml is empty"),
        ("\ufeff# To do\n\n[settings]\n[rows]\n", "mine.toml is empty"),
        ('simulated = { scenario = "other" }', "simulated.scenario"),
        ("simulated = { test_share = 0.8 }", "patients to train on"),
        ('simulated = { eyes = 9 }\ndata = "visits.csv"', "can't be given with data"),
        ("seeds = [0", "is not valid TOML"),
        ("epochs = 3", r"Unknown key 'epochs'.*under \[settings\]"),
        ("seeds = [1, 1]", "listed twice"),
        ("[grid]\nseed = [0, 1]", "seeds at the top"),
        ("[grid]\ndropout = 0.1", "grid.dropout: input should be a valid list"),
        ("[grid]\ndropout = [0.1, 2]", "Row 'dropout = 2': Setting dropout"),
        ("[rows]\nslow = { epoch = 3 }", "Row 'slow': .*Did you mean 'epochs'"),
        ("[rows]\na = { dropout = 0 }\n[grid]\ndropout = [0.1]", "both by a row and by the grid"),
        ("[rows]\na = {}\nb = { model = 'captioner' }", "forecasters or captioners"),
        ("[rows]\na = { visits_ahead = 2 }", "fourth-visit"),
        ("[rows]\na = { beams = 2 }", "beams does not apply to glim"),
        ("[settings]\npresets.papers.epochs = 1", "Did you mean 'paper'"),
        ("figure = 'horizons'", "Only c-glim"),
        ("select = 'val_loss'", "select chooses among the points"),
        ("select = 'auc'\n[grid]\ndropout = [0, 0.1]", "Did you mean 'val_auc'"),
        ("select = 'val_auc'\n[grid]\ntest_share = [0.1, 0.2]", "same patients at every point"),
        (
            "select = 'val_loss'\n[settings]\nmodel = 'captioner'\n[grid]\nmin_word_count = [2, 9]",
            "can't compare values of min_word_count",
        ),
        ("figure = 'time-matrix'\n[settings]\nattention_layer = 'mine:Additive'", "draws Eq. 6"),
        ("folds = 1", "folds: input should be greater"),
        ("folds = 2\n[settings]\ntest_share = 0.1", "remove test_share"),
        ("differences = ['auc_within_folds']", "needs folds"),
        ("metrics = ['acc']", "Unknown metric 'acc'"),
        ("[paper]\nsource = 'x'\nrows.ours.auc = [90]", "Unknown row 'ours'"),
        ("data = 'absent'\ntumor_cifar = {}", "absent could not be read"),
        ("tumor_cifar.samples = [2, [2], 2]", "count of validation samples"),
        ("data = 'absent.csv'", "absent.csv does not exist"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_any_work(text, message, tmp_path, program):
    (tmp_path / "mine.toml").write_text(text)
    status, printed = program("sweep", tmp_path / "mine.toml", "--out", tmp_path / "out")
    assert status == 2
    assert re.search(message, printed), printed
    assert not (tmp_path / "out").exists()


def test_a_misspelt_experiment_is_named(program):
    status, printed = program("sweep", "glim-tabel4")
    assert (status, "Did you mean 'glim-table4'" in printed) == (2, True)


@pytest.mark.parametrize(
    ("keywords", "flags", "message"),
    [
        (True, ["--set", "glove_file=absent.txt"], "absent.txt is not a file"),
        (True, ["--row", "GPT2, 3 beams"], "Did you mean 'GPT-2, 3 beams'"),
        (False, [], "has no keywords"),
    ],
)
def test_a_mistake_stops_it_before_any_training(keywords, flags, message, tmp_path, program):
    table = write_caption_table(tmp_path, keywords)
    status, printed = program("sweep", "caption-odir", "--data", table, "--out", tmp_path / "out", *flags)
    assert (status, message in printed) == (2, True), printed
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("target", ["caption-odir", "caption-medpix"])
def test_make_passes_on_the_data_the_vectors_and_the_settings(target, tmp_path):
    (tmp_path / "captions.csv").touch()
    command = ["make", "--dry-run", target, f"DATA={tmp_path}", "GLOVE=my glove.txt", "SET=epochs=2"]
    printed = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True).stdout
    wanted = f'sweep {target} .*--data "{tmp_path}/captions.csv" .*--set epochs=2 .*"glove_file=my glove.txt"'
    assert re.search(wanted, printed), printed
