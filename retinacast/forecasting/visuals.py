"""What a forecaster sees of eyes' photographs: their views, and the features that it makes of them."""

from collections.abc import Hashable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from retinacast.console import track
from retinacast.data.clips import Clip
from retinacast.data.forecast_examples import ImageInput, padded_inputs
from retinacast.data.photographs.alignment import align_photographs
from retinacast.data.photographs.preparation import Prepared
from retinacast.data.records import EyeHistory, Photograph
from retinacast.features import Encoded
from retinacast.models.graph import graph_function
from retinacast.models.visits import image_encoder_of
from retinacast.settings import ForecasterSettings

# A larger cohort streams from the cache on disk.
_BYTES_OF_PIXELS_KEPT = 64 * 2**20
_PIXELS_IN_A_BATCH = 8 * 224 * 224


class Visuals:
    """For a model that embeds each photograph by itself."""

    def __init__(self, model: Any, settings: ForecasterSettings) -> None:
        self.model, self.settings = model, settings
        self.encoded = Encoded(
            settings.view, settings.image_size, lambda: image_encoder_of(model), settings.embeds_in_bfloat16
        )
        self.aligned: dict[tuple[Photograph, Photograph], Prepared] = {}

    def of_model(self, model: Any, settings: ForecasterSettings) -> "Visuals":
        """The same views, with the features of another model."""
        visuals = visuals_of(model, settings)
        visuals.encoded.views, visuals.aligned = self.encoded.views, self.aligned
        return visuals

    def prepared(self, eyes: Sequence[EyeHistory]) -> dict[Photograph, Prepared]:
        photographs = self._photographs(eyes)
        return dict(zip(photographs, self.encoded.prepare(photographs), strict=True))

    def features(self, eyes: Sequence[EyeHistory]) -> dict[Photograph, np.ndarray]:
        photographs = self._photographs(eyes)
        self.encoded.encode(photographs)
        return {photograph: self.encoded.features[photograph] for photograph in photographs}

    def embed(self, clips: Sequence[Clip]) -> None:
        """Make the features that `as_features` will be asked for."""
        self.encoded.encode(self._photographs([clip.eye for clip in clips]))

    def flags(self, eye: EyeHistory, index: int) -> tuple[str, ...]:
        """Doubts about the photograph, if any, of a visit whose eye has been prepared."""
        is_read = self.settings.reads_photographs and eye.visits[index].photograph
        return self._view_of(self._view_key(eye, index)).flags if is_read else ()

    def input_for(self, model: Any) -> ImageInput | None:
        """Pixels or features, whichever the model takes."""
        if "features" in model.input:
            return self.as_features(model.input["features"].shape[2:])
        return self.as_pixels() if "images" in model.input else None

    def as_pixels(self) -> ImageInput:
        size = self.settings.image_size
        load = lru_cache(_BYTES_OF_PIXELS_KEPT // (size * size * 3))(lambda key: self._view_of(key).pixels())
        return ImageInput(
            "images", (size, size, 3), load, lambda clip, index: self._view_key(clip.eye, index)
        )

    def as_features(self, shape: tuple[int, ...]) -> ImageInput:
        return ImageInput("features", shape, self.encoded.features.__getitem__)

    def _photographs(self, eyes: Sequence[EyeHistory]) -> list[Photograph]:
        """A model of measurements alone opens none, even where the table names some."""
        return [each for eye in eyes for each in eye.photographs] if self.settings.reads_photographs else []

    def _view_key(self, eye: EyeHistory, index: int) -> Hashable:
        return eye.visits[index].photograph

    def _view_of(self, key: Any) -> Prepared:
        return self.encoded.views[key]


class ChangeVisuals(Visuals):
    """For the embedding of change, where a visit's features depend on the photographs shown before it.

    So they are made for each clip, as in training. Views are aligned to the eye's first whatever the clip.
    """

    def __init__(self, model: Any, settings: ForecasterSettings) -> None:
        super().__init__(model, settings)
        self._features: dict[Hashable, np.ndarray] = {}

    def prepared(self, eyes: Sequence[EyeHistory]) -> dict[Photograph, Prepared]:
        if not self.settings.align_visits:
            return super().prepared(eyes)
        pairs = [(photograph, eye.photographs[0]) for eye in eyes for photograph in eye.photographs]
        if new := [pair for pair in dict.fromkeys(pairs) if pair not in self.aligned]:
            views = align_photographs(new, self.settings.view, self.settings.image_size)
            self.aligned.update(zip(new, views, strict=True))
        return {pair[0]: self.aligned[pair] for pair in pairs}

    def features(self, eyes: Sequence[EyeHistory]) -> dict[Photograph, np.ndarray]:
        clips = [Clip(eye, tuple(range(len(eye.visits))), len(eye.visits)) for eye in eyes]
        self.embed(clips)
        made = ((clip.eye.photographs, self._features.get(self._history(clip), ())) for clip in clips)
        return {each: own for photographs, rows in made for each, own in zip(photographs, rows, strict=False)}

    def embed(self, clips: Sequence[Clip]) -> None:
        clip_of = {history: clip for clip in clips if (history := self._history(clip))}
        if not (new := sorted((history for history in clip_of if history not in self._features), key=len)):
            return
        self.prepared([clip_of[history].eye for history in new])
        step = max(1, _PIXELS_IN_A_BATCH // (self.settings.image_size**2 * len(new[-1])))
        pixels = self.as_pixels()
        for start in track(range(0, len(new), step), "Embedding change"):
            batch = new[start : start + step]
            inputs = padded_inputs([_photographed(clip_of[each]) for each in batch], pixels, self.settings)
            features = self._embed({name: inputs[name] for name in ("images", "months", "mask")})
            self._features.update(zip(batch, features, strict=True))

    def as_features(self, shape: tuple[int, ...]) -> ImageInput:
        def key(clip: Clip, index: int) -> Hashable:
            return self._history(clip), _photographed(clip).shown.index(index)

        return ImageInput("features", shape, lambda place: self._features[place[0]][place[1]], key)

    def _history(self, clip: Clip) -> tuple:
        """All that a clip's features depend on."""
        visits = clip.eye.visits
        return tuple(
            (self._view_key(clip.eye, n), visits[n].months) for n in clip.shown if visits[n].photograph
        )

    @cached_property
    def _embed(self) -> Any:
        layer, names = self.model.get_layer("image_embedding"), ("images", "months", "mask")
        return graph_function(
            lambda inputs, training: layer(*map(inputs.get, names), training=training),
            {name: self.model.input[name] for name in names},
        )

    def _view_key(self, eye: EyeHistory, index: int) -> Hashable:
        photograph = eye.visits[index].photograph
        return (photograph, eye.photographs[0]) if self.settings.align_visits else photograph

    def _view_of(self, key: Any) -> Prepared:
        return self.aligned[key] if self.settings.align_visits else self.encoded.views[key]


def visuals_of(model: Any, settings: ForecasterSettings) -> Visuals:
    """Only features need the model, so it may be None where views are enough."""
    return (ChangeVisuals if settings.embeds_change else Visuals)(model, settings)


def _photographed(clip: Clip) -> Clip:
    return Clip(clip.eye, tuple(n for n in clip.shown if clip.eye.visits[n].photograph), clip.end)
