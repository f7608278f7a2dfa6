import csv
import shutil

import pytest
from PIL import Image
from typer.testing import CliRunner

from retinacast import InputError, TableOptions, caption, train
from retinacast.captioning.captioner import Captioner
from retinacast.cli.main import app
from tests.caption_tables import TINY, write_caption_table


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_caption_table(tmp_path_factory.mktemp("table"))


@pytest.fixture(scope="module")
def run(table):
    longer = {"epochs": 10, "min_epoch_examples": 256, "learning_rate": 0.02}
    return train(table, table.parent / "run", model="captioner", preset="small", **TINY | longer)


def test_held_out_captions_draw_on_photograph_keywords_and_record(run, table, tmp_path):
    result = CliRunner().invoke(
        app, ["caption", str(run.folder), str(table), "--out", str(tmp_path / "c.csv")]
    )
    assert result.exit_code == 0, result.output
    written, truth = (list(csv.DictReader(p.read_text().splitlines())) for p in (tmp_path / "c.csv", table))
    assert [(row["image"], row["caption"]) for row in written[-4:]] == [
        (row["image"], row["description"].replace(" today", "")) for row in truth[-4:]
    ]
    assert all(0.5 < float(row["confidence"]) <= 1 for row in written)


def test_the_vocabulary_has_no_test_word_age_or_side(run):
    words = {"red", "pale", "{eye}", "eye", "with", "drusen", "exudates", "at", "age", "{age}"}
    assert set(Captioner.from_run(run).lexicon.words.words) == words


def test_one_photograph_has_blanks_until_the_record_fills_them(run, table):
    photograph = table.parent / "20.png"
    (blank,) = caption(run, photograph, keywords="Exudates")
    assert blank.text == "Red [side] eye with exudates at age [age]."
    assert blank.flags == ("left blank: side, age",)
    flags = ["--keywords", "exudates", "--age", "7", "--eye", "right"]
    result = CliRunner().invoke(app, ["caption", str(run.folder), str(photograph), *flags])
    assert result.stdout == "Red right eye with exudates at age 7.\n"


@pytest.mark.parametrize(
    ("keywords", "ending", "flags"),
    [
        (None, "", ["no keywords"]),
        (" ,; ", "", ["no keywords"]),
        (
            "drusen, 青光眼 <unk> {id}",
            " 青光眼 <unk> {id}.",
            ["keywords not learnt in training: 青光眼 <unk> {id}"],
        ),
    ],
)
def test_odd_keywords_still_give_a_caption_with_a_flag(run, table, keywords, ending, flags):
    (result,) = caption(run, table.parent / "22.png", keywords=keywords, age=50, eye="OS")
    assert result.text in [
        f"Pale left eye with {finding} at age 50.{ending}" for finding in ("drusen", "exudates")
    ]
    assert list(result.flags) == flags


def test_a_black_frame_gets_no_draft_and_a_formula_stays_text(run, tmp_path, program):
    Image.new("RGB", (64, 64)).save(tmp_path / "black", "PNG")
    status, printed = program(
        "caption", run.folder, tmp_path / "black", "--keywords", "=1+1", "--out", tmp_path / "c.csv"
    )
    assert status == 0 and "no draft: a black frame" in printed
    (row,) = csv.DictReader((tmp_path / "c.csv").read_text().splitlines())
    assert [row[name] for name in ("caption", "confidence", "keywords")] == ["", "", "'=1+1"]


def test_a_moved_run_captions_a_table_of_images_alone(run, table, tmp_path):
    shutil.copytree(run.folder, tmp_path / "moved")
    (tmp_path / "images.csv").write_text("image\n20.png\n23.png\n")
    moved, original = (
        caption(folder, tmp_path / "images.csv", options=TableOptions(image_folder=table.parent))
        for folder in (tmp_path / "moved", run)
    )
    assert [result.text.split()[0] for result in moved] == ["Red", "Pale"]
    assert [result.text for result in moved] == [result.text for result in original]


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("0.png", {"beams": 0}, "--beams takes a whole number"),
        ("0.png", {"age": 200}, "--age takes years"),
        ("0.png", {"sex": "yes"}, "--sex takes female or male"),
        ("0.png", {"eye": "third"}, "--eye takes OD or OS"),
        ("0.png", {"keywords": "x" * 1001}, "at most 1,000 characters"),
        ("0.png", {"options": TableOptions(sheet="A")}, "do not apply"),
        ("captions.csv", {"keywords": "drusen"}, "--keywords is for one photograph"),
        ("absent.jpg", {"keywords": "drusen"}, "absent.jpg does not exist"),
        ("empty.jpg", {}, "empty.jpg is empty"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, table, source, arguments, message, tmp_path):
    (table.parent / "empty.jpg").touch()
    with pytest.raises(InputError, match=message):
        caption(run, table.parent / source, tmp_path / "c.csv", **arguments)
    assert not list(tmp_path.iterdir())


def test_the_input_is_never_overwritten(run, table):
    for source in (table, table.parent / "0.png"):
        with pytest.raises(InputError, match="never replaced"):
            caption(run, source, source)


def test_a_dataframe_gives_the_drafts_of_its_file(run, table):
    frame = pytest.importorskip("pandas").read_csv(table)
    assert caption(run, frame, options=TableOptions(image_folder=table.parent)) == caption(run, table)
    with pytest.raises(InputError, match="the DataFrame is not one"):
        caption(run, frame, keywords="drusen")
