"""What lies behind an eye's forecast: its course, the inputs that it rests on, attention and Grad-CAM."""

import copy
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from retinacast.backend import keras, tf
from retinacast.data.clips import Clip, Question
from retinacast.data.records import Visit
from retinacast.data.training_ranges import why_no_horizon, why_no_risk
from retinacast.forecasting.flags import why_no_forecast
from retinacast.forecasting.forecaster import Forecaster
from retinacast.layers.image_embedding import MultiScaleEmbedding
from retinacast.models.ensemble import members_of
from retinacast.models.graph import at_least_two, graph_function, input_specs
from retinacast.models.visits import from_features, image_encoder_of

_CURVE_POINTS = 16
# Grad-CAM reads the deepest map that still has this many cells on a side.
_FEWEST_CELLS = 6
# The share of attention that would have to move for every visit to get the same.
_LEAST_UNEVEN = 0.15


@dataclass(frozen=True)
class Course:
    """An eye's risks `months_ahead` (None for the next visit) as they stood at each shown visit.

    `risks` and `future_risks` are (points, 3): the risk, NaN where there is none, and an ensemble's interval.
    `future_months` count from the latest visit. `without` has the latest risk with a part of the input taken
    away, by that part's name.
    """

    clip: Clip
    months_ahead: float | None
    risks: np.ndarray
    future_months: np.ndarray
    future_risks: np.ndarray
    without: dict[str, float]

    @property
    def visits(self) -> list[Visit]:
        return [self.clip.eye.visits[index] for index in self.clip.shown]


def leading_horizon(forecaster: Forecaster, months: Sequence[float]) -> float | None:
    """The first of `months` that training covers, or else the first. None stands for the next visit."""
    trained = forecaster.facts.horizon_months
    return min(months, key=lambda each: bool(why_no_horizon(each, trained)), default=None)


def courses(forecaster: Forecaster, clips: Sequence[Clip], months: Sequence[float]) -> list[Course]:
    """Each clip's course, for the `leading_horizon` of `months`, and over time up to the longest."""
    ahead, future = leading_horizon(forecaster, months), np.zeros(0)
    if months := [each for each in months if not why_no_horizon(each, forecaster.facts.horizon_months)]:
        start = min(*months, max(forecaster.facts.horizon_months[0], 1.0))
        future = np.union1d(np.linspace(start, max(months), _CURVE_POINTS), months)

    def supported(clip: Clip, visit: int) -> bool:
        known = clip.eye.visits if visit == clip.shown[-1] else clip.eye.visits[: visit + 1]
        return (ahead is None or ahead in months) and not why_no_forecast(known, [visit], forecaster)

    known = [(clip, [visit for visit in clip.shown if supported(clip, visit)]) for clip in clips]
    current = [clip for clip, visits in known if visits and visits[-1] == clip.shown[-1]]
    past = [Question(clip, visit, ahead) for clip, visits in known for visit in visits]
    coming = [Question(clip, clip.shown[-1], later) for clip in current for later in future]
    answers = forecaster.predict([*past, *coming])[["risk", "risk_low", "risk_high"]].to_numpy()
    earlier, curves = iter(answers), iter(answers[len(past) :].reshape(len(current), len(future), 3))
    without, found = iter(risks_without(forecaster, current, ahead)), []
    for clip, visits in known:
        risks = np.reshape(
            [next(earlier) if each in visits else [np.nan] * 3 for each in clip.shown], (-1, 3)
        )
        if visits and visits[-1] == clip.shown[-1]:
            found.append(Course(clip, ahead, risks, future, next(curves), next(without)))
        else:
            found.append(Course(clip, ahead, risks, future[:0], risks[:0], {}))
    return found


def risks_without(
    forecaster: Forecaster, clips: Sequence[Clip], months_ahead: float | None
) -> list[dict[str, float]]:
    """Each clip's latest risk without its photographs, without each covariate, and without earlier visits.

    A model that never lacked an input can't read its absence. So photographs and covariates give way to
    training's average, and earlier visits go only as far as the rest still support a risk.
    """
    found: list[dict[str, float]] = [{} for _ in clips]

    def ask(model: Forecaster, parts: Sequence[tuple[int, str, Clip]]) -> None:
        risks = model.predict([Question(clip, clip.shown[-1], months_ahead) for *_, clip in parts])["risk"]
        for (number, name, _), risk in zip(parts, risks, strict=True):
            found[number][name] = risk

    if forecaster.images:
        # The control on photographs has their mean features. Without it, the model sees no photograph.
        shape, controls = forecaster.images.shape, forecaster.facts.controls
        control = controls and controls.regressions.get("photograph")
        average = np.reshape(control.centre, shape) if control else np.zeros(shape)
        blinded = copy.copy(forecaster)
        blinded.images = forecaster.images._replace(load=lambda _: average)
        ask(blinded, [(n, "the photographs", clip) for n, clip in enumerate(clips) if clip.eye.photographs])
    ask(forecaster, [(n, *part) for n, clip in enumerate(clips) for part in _reduced(clip, forecaster)])
    return found


def _reduced(clip: Clip, forecaster: Forecaster) -> Iterator[tuple[str, Clip]]:
    settings, ranges, visits = forecaster.settings, forecaster.facts.training_ranges, clip.eye.visits
    last = clip.shown[-1]
    for name, seen in ranges.covariates.items():
        if not any(name in visit.covariates for visit in visits):
            continue
        # An average that contradicts the eye's label would be an input unlike any in training.
        average = seen.by_label.get(visits[last].label or 0, (seen.mean,))[0]
        changed = tuple(
            replace(visit, covariates=ChainMap({name: average}, visit.covariates))  # type: ignore[arg-type]
            if name in visit.covariates
            else visit
            for visit in visits
        )
        yield f"{name} (set to {average:.3g})", replace(clip, eye=replace(clip.eye, visits=changed))
    for count in range(1, len(clip.shown)):
        if not why_no_risk(visits[clip.shown[-count] : last + 1], settings, ranges):
            name = "the earlier visits" if count == 1 else f"all but the latest {count} visits"
            yield name, replace(clip, shown=clip.shown[-count:])
            break


class Explainer:
    """Explains forecasts `months_ahead` of a clip's latest visit; None for GLIM-Net's next visit.

    Of an ensemble, it explains the first member.
    """

    def __init__(self, forecaster: Forecaster, months_ahead: float | None) -> None:
        self.forecaster, self.months_ahead = forecaster, months_ahead
        model, sequence = members_of(forecaster.model)[0], forecaster.sequence_model
        self._attention = self._maps_and_features = None
        if any(layer.name == "decoder_1" for layer in model.layers):
            decoder = model.get_layer(f"decoder_{forecaster.settings.decoder_layers}")
            before = from_features(model, until=decoder.name)
            self._attention = graph_function(
                lambda inputs, training: decoder.attention_weights(*before(inputs, training=training)),
                sequence.input,
            )
        has_logit = any(layer.name == "logit" for layer in model.layers)  # A user's own model may not.
        if has_logit and forecaster.settings.image_encoder not in ("change", "none"):
            self._before_logit, self._logit = from_features(model, until="logit"), model.get_layer("logit")
            self._maps_and_features = _tapped(image_encoder_of(forecaster.model))
        pixels = tf.TensorSpec((2, *[forecaster.settings.image_size] * 2, 3))
        signature = [input_specs(sequence.input), pixels, tf.TensorSpec((), "int32")]
        self._grad_cam = tf.function(self._weighted_maps, input_signature=signature, autograph=False)

    def attention(self, clip: Clip) -> np.ndarray | None:
        """The last decoder block's attention to each shown visit, averaged over heads. It adds up to 1.

        It is None for a model without a decoder, and where it is so nearly even that it tells nothing.
        """
        if self._attention is None:
            return None
        shares = self._attention(self._inputs(clip))[0, :, -1].mean(axis=0)
        return shares if np.abs(shares - shares.mean()).sum() / 2 >= _LEAST_UNEVEN else None

    def grad_cam(self, clip: Clip) -> np.ndarray | None:
        """Selvaraju et al.'s map (rows, columns) of the latest photograph's view, scaled to at most 1.

        It is all zero if no region raises the risk, and None without a photograph or a spatial encoder.
        """
        photographs = [clip.eye.visits[index].photograph for index in clip.shown]
        photograph = next(filter(None, reversed(photographs)), None)
        if photograph is None or self._maps_and_features is None:
            return None
        place = len(photographs) - 1 - photographs[::-1].index(photograph)
        pixels = self.forecaster.prepared([clip.eye])[photograph].pixels()[None].astype("float32")
        heat = np.maximum(self._grad_cam(self._inputs(clip), at_least_two(pixels), place).numpy(), 0)
        return heat / heat.max() if heat.any() else heat

    def _inputs(self, clip: Clip) -> dict[str, np.ndarray]:
        return self.forecaster.inputs([Question(clip, clip.shown[-1], self.months_ahead)])

    def _weighted_maps(self, inputs: dict[str, Any], pixels: Any, place: Any) -> Any:
        assert self._maps_and_features is not None
        with tf.GradientTape() as tape:
            tape.watch(pixels)
            maps, features = self._maps_and_features(pixels)
            visits = tf.tensor_scatter_nd_update(inputs["features"], [[0, place]], features[:1])
            (hidden,) = tf.nest.flatten(self._before_logit({**inputs, "features": visits}, training=False))
            # The logit, since the gradient of a risk near 0 or 1 vanishes.
            logit = self._logit(hidden)[0, -1, 0]
        channel_weights = tf.reduce_mean(tape.gradient(logit, maps)[0], axis=(0, 1))
        return tf.reduce_sum(maps[0] * channel_weights, axis=-1)


def _tapped(encoder: keras.layers.Layer) -> Callable[[Any], Any] | None:
    """The encoder as a function from images to its feature map and its features."""
    if isinstance(encoder, MultiScaleEmbedding):

        def maps_and_features(images: Any) -> tuple[Any, Any]:
            maps = encoder.feature_maps(images)
            detailed = [each for each in maps if each.shape[1] >= _FEWEST_CELLS] or maps[:1]
            return detailed[-1], tf.reduce_mean(maps[-1], axis=(1, 2))

        return maps_and_features
    if any(layer.name == "feature_map" for layer in getattr(encoder, "layers", ())):
        return keras.Model(encoder.input, [encoder.get_layer("feature_map").output, encoder.output])
    return None
