"""GLIM-Net and C-GLIM-Net (Hu et al., IEEE Transactions on Medical Imaging, 2023, Figures 1 and 3)."""

from typing import Any

import keras

from retinacast.layers.hazard import CumulativeRisk
from retinacast.layers.time_condition import CollectPasses, EachPass, TimeCondition
from retinacast.layers.time_encoding import TimePositionalEncoding, VisitIndex
from retinacast.layers.transformer import DecoderBlock, EncoderBlock
from retinacast.layers.visit_embedding import LabelEmbedding
from retinacast.models.base import SequenceModel
from retinacast.models.own import own_part, own_time_encoding
from retinacast.models.visits import (
    covariate_logits,
    elapsed_months,
    hidden_head,
    image_tokens,
    logit_layer,
    logits_from,
    near_zero,
    risks_from,
    visit_inputs,
)
from retinacast.settings import ForecasterSettings
from retinacast.settings.forecaster import PERIOD_ENDS_MONTHS


def build_glim(settings: ForecasterSettings, pretrained: bool = True, name: str = "glim_net") -> keras.Model:
    """GLIM-Net: at visit i, the probability that visit i + 1 is positive, (batch, visits).

    Inputs: `images` (batch, visits, size, size, 3) in 0..255, all zero for a visit without a photograph;
    `months`, `labels` (0, 1, or -1 for unknown) and `mask` (1, or 0 for padding), each (batch, visits);
    and if the settings name any, `covariates` (batch, visits, covariates), NaN where missing.
    """
    inputs = visit_inputs(settings)
    images, labels, months = _embed(inputs, settings, settings.d_model, pretrained)
    hidden = _transformer(images, labels, months, inputs["mask"], settings)
    risks = risks_from(hidden, _logit(settings), covariate_logits(inputs, settings))
    return SequenceModel(inputs, risks, name, l2=settings.l2, l2_rule=settings.l2_rule)


def build_conditional_glim(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """C-GLIM-Net: the probability of being positive some months after visit i, (batch, visits, horizons).

    It takes GLIM-Net's inputs and `horizon_months` (batch, visits, horizons), negative where no forecast
    is wanted.
    """
    inputs = visit_inputs(settings)
    horizons = inputs["horizon_months"] = keras.Input((None, None), name="horizon_months")
    images, labels, months = _embed(inputs, settings, settings.d_model - 1, pretrained)
    condition = TimeCondition(settings.horizon_scale, name="time_condition")
    images, labels, months, present = condition(images, labels, months, inputs["mask"], horizons)
    if (shortcut := covariate_logits(inputs, settings)) is not None:
        shortcut = EachPass(name="shortcut_by_pass")(shortcut, inputs["mask"], horizons)
    passes = risks_from(_transformer(images, labels, months, present, settings), _logit(settings), shortcut)
    risks = CollectPasses(name="risk_by_horizon")(passes, inputs["mask"], horizons)
    model = SequenceModel(inputs, risks, "c_glim_net", l2=settings.l2, l2_rule=settings.l2_rule)
    if settings.visit_shortcut:
        _start_rising(model.get_layer("logit").kernel, settings.d_model)
    return model


def build_survival_glim(settings: ForecasterSettings, pretrained: bool = True) -> keras.Model:
    """GLIM-Net with a hazard head: the risk of converting within some months of visit i.

    Its inputs and the shape of its output are C-GLIM-Net's, but one pass serves every visit and horizon.
    One logit moves the hazard in all periods alike, and a term for each period lets it depart from that.
    """
    inputs = visit_inputs(settings)
    horizons = inputs["horizon_months"] = keras.Input((None, None), name="horizon_months")
    images, labels, months = _embed(inputs, settings, settings.d_model, pretrained)
    hidden = _transformer(images, labels, months, inputs["mask"], settings)
    overall = logits_from(hidden, _logit(settings), covariate_logits(inputs, settings))
    by_period = keras.layers.Dense(len(PERIOD_ENDS_MONTHS), kernel_initializer="zeros", name="by_period")
    risks = CumulativeRisk(PERIOD_ENDS_MONTHS, name="risk_by_horizon")(overall, by_period(hidden), horizons)
    return SequenceModel(inputs, risks, "glim_survival", l2=settings.l2, l2_rule=settings.l2_rule)


def _embed(inputs: dict[str, Any], settings: ForecasterSettings, width: int, pretrained: bool) -> tuple:
    """Image and label tokens (batch, visits, width), and the months since the first visit."""
    images = image_tokens(inputs, settings, width, pretrained)
    learned = settings.label_embedding == "learned"
    labels = LabelEmbedding(width, learned, name="label_embedding")(inputs["labels"], inputs["mask"])
    return images, labels, elapsed_months(inputs)


def _transformer(images: Any, labels: Any, months: Any, present: Any, settings: ForecasterSettings) -> Any:
    """Figure 1 from the embeddings on: tokens (batch, visits, d_model) -> what the last layer reads."""
    on_residuals = settings.dropout_on == "residuals"
    block: dict[str, Any] = {
        "d_model": settings.d_model,
        "heads": settings.heads,
        "feed_forward": settings.feed_forward,
        "dropout": settings.dropout if on_residuals else 0.0,
        "attention": {
            "initial_a": settings.initial_a,
            "initial_b": settings.initial_b,
            "delta_months": settings.delta_months,
            "use_time": settings.time_attention,
            "causal": not settings.sees_future,
            "score_scale": settings.score_scale,
            "dropout": 0.0 if on_residuals else settings.dropout,
        },
    }
    if layer := own_part(settings, "attention_layer"):
        name = keras.saving.get_registered_name(layer)
        block["attention"]["layer"] = {"module": layer.__module__, "registered_name": name}
    positions = months if settings.time_encoding else VisitIndex(name="visit_index")(present)
    if "time_encoding_layer" in settings.own_parts:
        encoding = own_time_encoding(positions, settings)
    else:
        encoding = TimePositionalEncoding(settings.d_model, name="time_positional_encoding")(positions)

    def with_positions(tokens: Any, side: str) -> Any:
        tokens = keras.layers.Add(name=f"{side}_input")([tokens, encoding])
        if on_residuals:
            return tokens
        return keras.layers.Dropout(settings.dropout, name=f"{side}_dropout")(tokens)

    encoded = with_positions(images, "encoder")
    for n in range(1, settings.encoder_layers + 1):
        encoded = EncoderBlock(**block, name=f"encoder_{n}")(encoded, months, present)

    decoded = with_positions(labels, "decoder")
    for n in range(1, settings.decoder_layers + 1):
        decoded = DecoderBlock(**block, name=f"decoder_{n}")(decoded, encoded, months, present)

    hidden = hidden_head(decoded, settings)
    if settings.visit_shortcut:
        hidden = keras.layers.Concatenate(name="visit_shortcut")([hidden, images, labels])
    return hidden


def _logit(settings: ForecasterSettings) -> keras.layers.Layer:
    return logit_layer(near_zero() if settings.visit_shortcut else "glorot_uniform")


def _start_rising(kernel: keras.Variable, d_model: int) -> None:
    """Start the shortcut's two weights on the horizon above zero: a small cohort can't undo a wrong sign."""
    values = kernel.numpy()
    values[[-1, -1 - d_model]] = 0.1
    kernel.assign(values)
