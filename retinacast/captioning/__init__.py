"""Descriptions from a trained model."""

from typing import TYPE_CHECKING, Any

from retinacast.captioning.drafts import Caption, caption

if TYPE_CHECKING:
    from retinacast.captioning.captioner import Captioner

__all__ = ["Caption", "Captioner", "caption"]


def __getattr__(name: str) -> Any:
    if name == "Captioner":  # It imports TensorFlow, which a mistake in a table should not wait for.
        from retinacast.captioning.captioner import Captioner

        return Captioner
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
