"""Keras layers, one idea a file. Those named here are public."""

import retinacast.backend  # noqa: F401
from retinacast.layers.image_embedding import MultiScaleEmbedding
from retinacast.layers.time_attention import TimeSensitiveAttention
from retinacast.layers.time_encoding import TimePositionalEncoding
from retinacast.layers.transformer import DecoderBlock, EncoderBlock
from retinacast.layers.visit_embedding import EachPhotograph

__all__ = [
    "DecoderBlock",
    "EachPhotograph",
    "EncoderBlock",
    "MultiScaleEmbedding",
    "TimePositionalEncoding",
    "TimeSensitiveAttention",
]
