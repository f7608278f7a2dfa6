import numpy as np
from scipy.special import erf, softmax

from retinacast.layers.vit import PatchTokens, VisionTransformerBlock


def with_random_weights(layer, shape):
    rng = np.random.default_rng(0)
    layer.build(shape)
    layer.set_weights([rng.normal(0, 0.5, weight.shape) for weight in layer.weights])
    return layer, rng.normal(size=shape).astype("float32")


def test_tokens_are_the_class_token_then_the_patches_row_by_row():
    layer, patches = with_random_weights(PatchTokens(), (2, 2, 3, 4))
    class_token, positions = layer.get_weights()
    expected = np.concatenate([class_token.repeat(2, 0), patches[:, 0], patches[:, 1]], axis=1) + positions
    np.testing.assert_allclose(layer(patches), expected, atol=1e-6)


def test_a_block_matches_numpy():
    block, tokens = with_random_weights(VisionTransformerBlock(heads=2), (2, 5, 8))

    def dense(layer, x):
        kernel, bias = layer.get_weights()
        return x @ kernel + bias

    def norm(layer, x):
        gain, shift = layer.get_weights()
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * gain + shift

    parts = np.split(dense(block.query_key_value, norm(block.attention_norm, tokens)), 6, axis=-1)
    heads = [softmax(parts[h] @ parts[2 + h].mT / 2, axis=-1) @ parts[4 + h] for h in range(2)]
    attended = tokens + dense(block.attention_output, np.concatenate(heads, axis=-1))
    hidden = dense(block.expand, norm(block.mlp_norm, attended))
    expected = attended + dense(block.contract, hidden * (1 + erf(hidden / np.sqrt(2))) / 2)
    np.testing.assert_allclose(block(tokens), expected, atol=1e-4)
