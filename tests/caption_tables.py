"""A caption table that a tiny model learns in seconds: the colour is only in the picture."""

import csv
import itertools

import keras
import numpy as np
from PIL import Image

from tests.models.encoders.test_encoders import narrow_vgg

COLOURS = {"red": (200, 40, 20), "pale": (230, 220, 170)}
FINDINGS = ("drusen", "exudates")
TINY = {
    "view": "whole",
    "image_size": 32,
    "cnn_width": 2,
    "image_width": 8,
    "gpt2_blocks": 1,
    "gpt2_width": 8,
    "reinforcement": (16,),
    "word_width": 8,
    "forward_units": 32,
    "backward_units": 4,
    "batch_size": 16,
    "min_epoch_examples": 0,
    "epochs": 1,
}
TINY_ATTENTION = {
    **{name: value for name, value in TINY.items() if name not in ("reinforcement", "backward_units")},
    "decoder": "attention",
    "word_width": 16,
}


def write_caption_table(folder, keywords=True):
    """Sixteen rows for training, and four each for validation and test. Test rows alone say "today"."""
    rng = np.random.default_rng(0)
    rows = []
    splits = ["train"] * 4 + ["validation", "test"]
    for n, (split, colour, finding) in enumerate(itertools.product(splits, COLOURS, FINDINGS)):
        pixels = np.array(COLOURS[colour]) + rng.integers(-20, 20, (64, 64, 3))
        Image.fromarray(pixels.astype("uint8")).save(folder / f"{n}.png")
        age, eye = 40 + n, ("left", "right")[n % 3 == 0]
        text = f"{colour} {eye} eye with {finding} at age {age}{' today' * (split == 'test')}."
        rows.append([f"{n}.png", finding * keywords, text.capitalize(), age, eye, split])
    with (folder / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "keywords", "description", "age", "eye", "split"], *rows])
    return folder / "captions.csv"


def narrow_vgg_weights(folder, monkeypatch):
    """Put a narrow VGG19 in Keras's place, and write random weights for it. It traces in no time."""
    monkeypatch.setattr(keras.applications, "VGG19", narrow_vgg)
    keras.utils.set_random_seed(0)
    narrow_vgg(None).save_weights(folder / "vgg.weights.h5")
    return {"image_encoder": "vgg19", "image_size": 224, "encoder_weights": folder / "vgg.weights.h5"}
