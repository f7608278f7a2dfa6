import shutil
from dataclasses import replace

import keras
import numpy as np
import pytest

import retinacast
from retinacast import InputError, caption, train
from retinacast.captioning.captioner import Captioner
from retinacast.captioning.datasets import CaptionDatasets
from retinacast.data.sources import read_captions
from retinacast.models.captioner import part_of
from retinacast.settings import resolve
from retinacast.training.checkpoint import Checkpoint
from retinacast.training.fit import fit_new_model
from tests.caption_tables import TINY, TINY_ATTENTION, narrow_vgg_weights, write_caption_table
from tests.cohorts import eagerly
from tests.models.encoders.test_encoders import narrow_vgg
from tests.tiny_gpt2 import tiny_arrays, write_tiny_gpt2

pytestmark = pytest.mark.slow


def train_captioner(examples, settings, checkpoint=None):
    model, history = fit_new_model(data := CaptionDatasets(examples, settings), checkpoint)
    return data.finish(model, history, settings)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_caption_table(tmp_path_factory.mktemp("table"))


def test_a_stopped_training_resumes_to_the_same_weights(table, tmp_path, monkeypatch):
    noisy = {"epochs": 3, "dropout": 0.3, "hide_keywords": 0.3, "batch_size": 6}
    encoders = {"image_encoder": "none", "keyword_encoder": "bag-of-words"}
    examples, settings = (
        read_captions(table).records,
        resolve("captioner", "small", **TINY | noisy | encoders),
    )
    save = Checkpoint.on_epoch_end

    def save_only_the_first(self, epoch, logs=None):
        if epoch == 0:
            save(self, epoch, logs)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "on_epoch_end", save_only_the_first)
        whole = train_captioner(examples, settings, tmp_path / "checkpoint.npz")
    epochs = []
    monkeypatch.setattr(Checkpoint, "on_epoch_end", lambda self, epoch, logs=None: epochs.append(epoch))
    resumed = train_captioner(examples, settings, tmp_path / "checkpoint.npz")

    assert epochs == [1, 2]
    assert resumed.history == whole.history
    for ours, theirs in zip(resumed.model.get_weights(), whole.model.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@eagerly
def test_the_paper_preset_fine_tunes_gpt2_and_reloads_without_its_sources(table, tmp_path, monkeypatch):
    sources = write_tiny_gpt2(tmp_path / "sources")
    weights = {"gpt2_weights": sources, **narrow_vgg_weights(sources, monkeypatch)}
    vgg = narrow_vgg(weights["encoder_weights"])
    run = train(table, tmp_path / "run", model="captioner", preset="paper", max_words=9, **weights)
    shutil.rmtree(sources)

    (result,) = caption(run, table.parent / "20.png", keywords="drusen")
    assert set(result.text.lower().rstrip(".").split()) <= {
        *Captioner.from_run(run).lexicon.words.words,
    }
    assert "It holds training text" in (run.folder / "model-card.md").read_text()
    tuned = part_of(run.model, "keyword_encoder").get_layer("gpt2").get_layer("block_0").expand.kernel
    # Two steps of Adam move a weight by about twice the learning rate at most.
    assert 0 < np.abs(tuned - tiny_arrays()["h.0.mlp.c_fc.weight"]).max() < 3e-3
    frozen = part_of(run.model, "image_encoder").get_layer("fc2").kernel
    np.testing.assert_array_equal(frozen, vgg.get_layer("fc2").kernel)


def test_a_table_without_keywords_needs_no_gpt2(tmp_path, monkeypatch):
    table = write_caption_table(tmp_path, keywords=False)
    settings = TINY | narrow_vgg_weights(tmp_path, monkeypatch) | {"gpt2_weights": tmp_path / "absent"}
    run = train(table, tmp_path / "run", model="captioner", preset="small", **settings)
    assert run.facts.keyword_encoder == "none"
    assert "this model does not read keywords" in caption(run, tmp_path / "0.png", keywords="drusen")[0].flags


@pytest.mark.parametrize(
    ("changes", "overrides", "message"),
    [
        ({"description": "..."}, {}, "No description of the train split has a word"),
        ({}, {"min_word_count": 99}, "lower min_word_count"),
        ({"keywords": ""}, {"image_encoder": "none"}, "the model has no input"),
        ({}, {"keyword_encoder": "glove"}, "needs the setting glove_file"),
    ],
)
def test_a_table_that_teaches_nothing_is_refused(table, changes, overrides, message):
    examples = [replace(example, **changes) for example in read_captions(table).records]
    with pytest.raises(InputError, match=message):
        train_captioner(examples, resolve("captioner", "small", **overrides))


def test_keywords_must_fit_gpt2s_positions(table, tmp_path):
    overrides = {"image_encoder": "none", "gpt2_weights": write_tiny_gpt2(tmp_path), "max_keyword_tokens": 64}
    with pytest.raises(InputError, match="max_keyword_tokens must be under 64"):
        train_captioner(read_captions(table).records, resolve("captioner", **overrides))


@pytest.mark.parametrize("encoder", ["gpt2", "glove", "bag-of-words", "none"])
def test_stock_fit_trains_the_attention_decoder_with_any_keyword_encoder(encoder, table, tmp_path):
    (tmp_path / "glove.txt").write_text("drusen 1 0\nexudates 0 1\nred 1 1\n")
    sources = {"gpt2_weights": write_tiny_gpt2(tmp_path / "gpt2"), "glove_file": tmp_path / "glove.txt"}
    encoders = {"keyword_encoder": encoder, "image_encoder": "multiscale" if encoder == "none" else "none"}
    data = retinacast.datasets(
        table, model="captioner", **TINY_ATTENTION | sources | encoders | {"batch_size": 4}
    )
    model = retinacast.models.build("captioner", adapt_to=data.train)
    loss = retinacast.losses.CaptionCrossentropy()
    model.compile(keras.optimizers.Adam(0.02), loss=loss, steps_per_execution=16)
    losses = model.fit(data.train, validation_data=data.validation, epochs=8, verbose=0).history["val_loss"]
    assert losses[-1] < losses[0] / 2

    (draft,) = caption(
        retinacast.save_run(model, data, tmp_path / "run"), table.parent / "0.png", keywords="naevus"
    )
    assert draft.text.endswith("naevus.") and (draft.confidence > 0) == (encoder == "none")
