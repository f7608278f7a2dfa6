import numpy as np
import pytest

from retinacast.backend import keras
from retinacast.errors import InputError
from retinacast.layers.visit_embedding import EachPhotograph
from retinacast.models.base import SequenceModel
from retinacast.models.encoders import build_image_encoder, unfreeze_last_blocks
from tests.models.encoders.test_vit_encoders import write_vit

layers = keras.layers


def trained(model):
    """The names of the layers at the top, or in a nested model, that have a trainable weight."""
    return {
        name
        for layer in model.layers
        for name in (trained(layer) if isinstance(layer, keras.Model) else [layer.name])
        if layer.trainable_weights
    }


def nested():
    images = keras.Input((12, 12, 3))
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, 4, name="stem")(images / 255))
    x = x + layers.Conv2D(4, 1, name="b")(layers.BatchNormalization()(layers.Conv2D(4, 1, name="a")(x)))
    x = layers.MultiHeadAttention(1, 2, name="attention")(x, x)
    steps = [layers.GlobalAveragePooling2D(), layers.Dense(3, name="last"), layers.BatchNormalization()]
    head = keras.Sequential([*steps, layers.LayerNormalization(name="norm")])
    return keras.Sequential([keras.Input((12, 12, 3)), keras.Model(images, x), head])


def test_blocks_of_a_users_model_are_counted_from_its_end():
    encoder, expected = build_image_encoder(nested(), 12), set()
    for blocks, names in enumerate([(), ("last", "norm"), ("attention",), ("a", "b"), ("stem",)]):
        unfreeze_last_blocks(encoder, blocks)
        assert trained(encoder) == (expected := expected | set(names))
    with pytest.raises(InputError, match="5 blocks: the image encoder has 4"):
        unfreeze_last_blocks(encoder, 5)
    unfreeze_last_blocks(encoder, 0)
    assert not any(weight.trainable for weight in encoder.weights)


def test_a_block_of_a_vit_is_a_transformer_block(tmp_path):
    write_vit(tmp_path, "dinov2")
    unfreeze_last_blocks(encoder := build_image_encoder(str(tmp_path), 12), 1)
    assert trained(encoder) == {"block_1", "norm"}


def test_a_block_of_resnet_is_a_residual_block():
    unfreeze_last_blocks(encoder := build_image_encoder("resnet18", 32, None), 2)
    convolutions = ("0_downsample_0", "0_conv1", "0_conv2", "1_conv1", "1_conv2")
    assert trained(encoder) == {f"layer4_{name}" for name in convolutions}


def around(encoder):
    images, present = keras.Input((None, 12, 12, 3)), keras.Input((None,))
    return SequenceModel([images, present], layers.Dense(1)(EachPhotograph(encoder)(images, present)))


def test_a_step_changes_the_last_blocks_alone_and_no_statistics():
    unfreeze_last_blocks(encoder := build_image_encoder(nested(), 12), 3)
    model, before = around(encoder), encoder.get_weights()
    model.compile("adam", "mse", run_eagerly=True)
    images = np.random.default_rng(0).uniform(1, 255, (2, 2, 12, 12, 3))
    model.train_on_batch([images, np.ones((2, 2))], np.ones((2, 2, 1)))
    changed = [w.path for w, old in zip(encoder.weights, before, strict=True) if np.any(w.numpy() != old)]
    assert {path.split("/")[-2] for path in changed} >= {"a", "b", "query", "last", "norm"}
    assert not [path for path in changed if "stem" in path or "batch_norm" in path]


@pytest.mark.parametrize("blocks", [0, 1])
def test_what_is_frozen_stays_so_when_saved_and_the_whole_model_unfreezes_it(tmp_path, blocks):
    unfreeze_last_blocks(encoder := build_image_encoder(nested(), 12), blocks)
    (model := around(encoder)).save(tmp_path / "model.keras")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        assert len(each.trainable_weights) == 2 + 4 * blocks
        each.trainable = True
        assert [weight.name for weight in each.non_trainable_weights] == [
            "moving_mean",
            "moving_variance",
        ] * 3
