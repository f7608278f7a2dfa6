"""The forecasters' settings and presets."""

from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from retinacast.settings.common import PRETRAINED, ImportPath, Settings, Share, When, of_training, setting

# Hazards are constant within these periods. Saved runs hold their controls' odds for each.
PERIOD_ENDS_MONTHS = (6, 12, 24, 36, 60, 96)
# A narrower network spends its time outside the convolutions. Without pooling, half the width will do.
_LEAST_WIDTH_FOR_BFLOAT16 = 32

_GLIM = ("glim", "c-glim", "glim-survival")
_TRANSFORMERS = (*_GLIM, "transformer")
RECURRENT = ("deepgf", "dlstm", "tlstm")
_WITH_HEAD = (*_TRANSFORMERS, *RECURRENT, "ag-cnn", "deep-cnn", "mil-vt", "cog-net")


def in_models(*names: str) -> When:
    """The user's own model may read any setting."""
    return When(f"the model is {' or '.join(names)}", lambda s: s.model in names or ":" in s.model)


_MULTISCALE = When("the image encoder is multiscale", lambda s: s.has_multiscale_network)
_CHANGE = When("the image encoder is change", lambda s: s.embeds_change)
_OUR_GLIM = in_models(*_GLIM)._replace(holds=lambda s: s.model in _GLIM)
_TIME_MATRIX = When("time_attention is true", lambda s: s.time_attention)


class ForecasterSettings(Settings):
    """GLIM-Net's settings."""

    task = "forecasting"
    # Whether the model forecasts for a chosen horizon, rather than for the next visit.
    conditional: ClassVar[bool] = False
    # Whether that risk is of converting by then, rather than of a positive label on that day.
    survival: ClassVar[bool] = False
    FROM_SCRATCH: ClassVar[tuple[str, ...]] = ("multiscale", "linear", "change", "none")

    cnn_width: int = setting(
        64,
        "Filters in the first block of a network that is trained from scratch.",
        when=[
            in_models(
                *_TRANSFORMERS, *RECURRENT, "ag-cnn", "deep-cnn", "cabnet", "cog-net", "photograph-regression"
            ),
            When(
                "a convolutional network is trained from scratch",
                lambda s: s.image_encoder in ("multiscale", "change", "own"),
            ),
        ],
        ge=0,
    )
    cnn_blocks: int = setting(4, "The multi-scale network's blocks.", when=_MULTISCALE, ge=1, le=6)
    stem_stride: int = setting(
        4, "Its first stride, with pooling. 2 or 1 keeps a small picture's detail.", when=_MULTISCALE
    )
    centre_pixels: bool = setting(
        True,
        "Scale pixels to -1..1, or else to 0..1.",
        when=When(
            "the image encoder is multiscale or linear",
            lambda s: s.has_multiscale_network or s.image_encoder == "linear",
        ),
    )
    cnn_initializer: Literal["he_uniform", "glorot_uniform"] = setting(
        "he_uniform", "How its kernels start.", when=_MULTISCALE
    )
    cnn_momentum: Share = setting(0.9, "Its batch normalisation's momentum.", when=_MULTISCALE)
    change_places: int = setting(
        6, "Places that the encoder `change` looks at closely.", when=_CHANGE, ge=1, le=64
    )
    align_visits: bool = setting(
        True, "For `change`, register and light each photograph like the eye's first.", when=_CHANGE
    )
    feature_components: int = setting(
        32, "Principal components kept of a pretrained encoder's features.", when=PRETRAINED, ge=1
    )
    feature_dropout: Share = setting(0.0, "Dropout on those components.", when=PRETRAINED)
    feature_trends: bool = setting(
        False, "Join those components by their change and rate of change so far.", when=PRETRAINED
    )
    covariates: tuple[str, ...] = setting(
        (),
        "Columns that join each visit's embedding. `vcdr` [needs no column](measure.md).",
        shapes_data=True,
    )
    covariate_shortcut: bool = setting(
        True,
        "Give them their own path to the output.",
        when=When("there are covariates", lambda s: s.covariates),
    )
    covariate_trends: bool = setting(
        False,
        "Give each visit their change and rate of change so far.",
        when=When("there are covariates", lambda s: s.covariates),
    )
    members: int = setting(
        1, "Copies trained on resampled patients, for each risk's interval.", shapes_data=True, ge=1, le=32
    )

    d_model: int = setting(
        512,
        "The transformer's width.",
        when=in_models(*_TRANSFORMERS, *RECURRENT, "mil-vt", "photograph-regression"),
        ge=2,
    )
    heads: int = setting(8, "Attention heads.", when=in_models(*_TRANSFORMERS, "mil-vt"), ge=1)
    encoder_layers: int = setting(
        6, "Encoder blocks.", when=in_models(*_TRANSFORMERS, "mil-vt", "cog-net"), ge=1
    )
    decoder_layers: int = setting(6, "Decoder blocks.", when=in_models(*_TRANSFORMERS), ge=1)
    feed_forward: int = setting(
        2048, "Width of their feed-forward networks.", when=in_models(*_TRANSFORMERS), ge=1
    )
    head_width: int = setting(256, "Width of the layer before the output.", when=in_models(*_WITH_HEAD), ge=1)
    head_activation: Literal["relu", "linear"] = setting("relu", "Its activation.")
    dropout: Share = setting(0.5, "The rate there, and at `dropout_on`.", when=in_models(*_WITH_HEAD))
    dropout_on: Literal["residuals", "attention"] = setting(
        "residuals",
        "Each block's `residuals`, or its `attention` weights and the embeddings.",
        when=in_models(*_TRANSFORMERS),
    )
    l2: float = setting(5e-6, "The L2 penalty.", ge=0)
    l2_rule: Literal["kernels", "released"] = setting(
        "kernels",
        "`kernels`: Σw² over all matrices and kernels. `released`: Σw²/2 over the image embedding, A and B.",
        when=When("l2 is above 0", lambda s: s.l2),
    )

    time_encoding: bool = setting(
        True, "False encodes a visit's index instead (w/o TPE).", when=in_models(*_GLIM)
    )
    time_attention: bool = setting(
        True, "False leaves out the time matrix (w/o TMSA).", when=in_models(*_GLIM)
    )
    attention_layer: ImportPath = setting(
        "", "[Your own attention](experiments.md#your-own-idea).", when=[_TIME_MATRIX, _OUR_GLIM]
    )
    time_encoding_layer: ImportPath = setting("", "Your own layer in place of Eq. 1.", when=_OUR_GLIM)
    initial_a: float = setting(0.9, "Where A of Eq. 6 starts.", when=[_TIME_MATRIX, in_models(*_GLIM)])
    initial_b: float = setting(2.0, "Where B starts.", when=[_TIME_MATRIX, in_models(*_GLIM)])
    delta_months: float = setting(96.0, "δ of Eq. 7.", when=[_TIME_MATRIX, in_models(*_GLIM)], gt=0)
    score_scale: Literal["model", "head"] = setting(
        "model", "Divide attention scores by the root of this width.", when=in_models(*_TRANSFORMERS)
    )
    horizon_scale: Literal["linear", "log"] = setting(
        "linear", "How `c-glim` is given the horizon.", when=in_models("c-glim")
    )
    label_embedding: Literal["constant", "learned"] = setting(
        "constant", "`constant` is all zeros or all ones.", when=in_models(*_TRANSFORMERS)
    )
    visit_shortcut: bool = setting(
        False, "Also give the output layer the latest visit's embeddings.", when=in_models(*_TRANSFORMERS)
    )
    sees_future: bool = setting(
        False, "The released code's unmasked attention. Every output is marked.", shapes_data=True
    )

    clip_visits: int = of_training(6, "Train on every run of this many visits; 0 for whole histories.", ge=0)
    target_visit: int = of_training(0, "Forecast only this visit of each clip; 0 for all.", ge=0)
    target_replication: bool = of_training(
        False, "Also ask for a whole sequence's label at its earlier visits.", shapes_data=True
    )
    horizon_visits: int = of_training(
        2, "Later visits that `c-glim` trains on (Eq. 10).", when=in_models("c-glim"), ge=1
    )
    confirm_conversion: bool = of_training(
        False, "For `glim-survival`, a conversion needs two positive visits in a row.", shapes_data=True
    )
    use_labels: bool = setting(True, "False never shows the model an earlier label.", shapes_data=True)
    hide_labels: Share = of_training(
        0.0, "Share of clips trained without labels. The rest lose half that share of theirs."
    )
    augment: bool = of_training(
        False,
        "Vary the photographs, unless the encoder is frozen.",
        when=When("an image encoder is trained", lambda s: s.reads_photographs and not s.frozen_encoder),
    )
    augmentation: Literal["camera", "symmetries"] = of_training(
        "camera",
        "`camera` mirrors, tilts and varies the light. `symmetries` flips and turns by quarters.",
        when=When("augment is true", lambda s: s.augment),
    )
    calibrate: bool = of_training(True, "Calibrate on the validation patients.")
    outcome: str = setting(
        "",
        "What a positive label means, for the eye pages, such as `field loss beyond -6 dB`.",
        changes="logs",
        max_length=200,
    )

    @property
    def reads_photographs(self) -> bool:
        """False for a model of measurements alone, which has no `images` input and needs no such column."""
        return not (self.image_encoder == "none" and self.covariates)

    @property
    def embeds_horizon(self) -> bool:
        """Whether each horizon is its own pass through the transformer."""
        return self.conditional and not self.survival

    @property
    def embeds_change(self) -> bool:
        """Whether a visit's features depend on the eye's earlier photographs too."""
        return self.image_encoder == "change"

    @property
    def has_multiscale_network(self) -> bool:
        return self.image_encoder == "multiscale"

    @property
    def aligned(self) -> bool:
        """Whether each photograph is registered to the eye's first, and lit like it."""
        return self.embeds_change and self.align_visits

    @property
    def gains_from_bfloat16(self) -> bool:
        least = _LEAST_WIDTH_FOR_BFLOAT16 // 2 if self.stem_stride == 1 else _LEAST_WIDTH_FOR_BFLOAT16
        return super().gains_from_bfloat16 or (self.image_encoder == "multiscale" and self.cnn_width >= least)

    def shape_of_data(self) -> dict[str, Any]:
        implied = ("conditional", "survival", "reads_photographs", "aligned")
        return super().shape_of_data() | {name: getattr(self, name) for name in implied}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({name.casefold() for name in self.covariates}) < len(self.covariates):
            raise ValueError("covariates names a column twice")
        if self.d_model % self.heads and "heads" not in self.unused() and ":" not in self.model:
            raise ValueError(f"d_model ({self.d_model}) must be a multiple of heads ({self.heads})")
        if self.stem_stride not in (1, 2, 4):
            raise ValueError("stem_stride must be 1, 2 or 4")
        if self.clip_visits == 1:
            raise ValueError("clip_visits must be at least 2, or 0 for whole histories")
        if self.target_visit and not 2 <= self.target_visit <= self.clip_visits:
            raise ValueError("target_visit must lie between 2 and clip_visits, or be 0 for every visit")
        if self.target_replication and (self.conditional or self.target_visit):
            raise ValueError("target_replication is for forecasts of the next visit, with no target_visit")
        if not (self.cnn_width or self.embeds_change):
            raise ValueError("cnn_width can be 0 only where the image encoder is change")
        if self.sees_future and self.conditional:
            raise ValueError(f"sees_future copies GLIM-Net's released code, which has no {self.model}")
        if self.confirm_conversion and not self.survival:
            raise ValueError("confirm_conversion is for the model glim-survival")
        if self.survival and (self.target_visit or self.monitor != "val_loss"):
            raise ValueError("glim-survival has no next visit's AUC to monitor, and no target_visit")
        if self.image_encoder == "none" and not (self.covariates or self.is_blind):
            raise ValueError("with the image_encoder none, covariates must name the columns to forecast from")
        return self

    @property
    def is_blind(self) -> bool:
        """Whether the model is a control that reads neither photographs nor measurements."""
        return False


class ConditionalSettings(ForecasterSettings):
    """C-GLIM-Net's, which are the same."""

    conditional = True


class SurvivalSettings(ConditionalSettings):
    """Those of GLIM-Net with a hazard head, which are the same."""

    survival = True


_SMALL_TRANSFORMER = {
    "d_model": 64,
    "heads": 4,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "feed_forward": 128,
    "head_width": 32,
    "dropout": 0.1,
    "l2": 0.0,
    "clip_visits": 0,
    "hide_labels": 0.3,
    "schedule": "cosine",
    "score_scale": "head",
    "horizon_scale": "log",
    "horizon_visits": 3,
}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        **_SMALL_TRANSFORMER,
        "image_encoder": "dinov2-small",
        "view": "disc",
        "label_embedding": "learned",
        "visit_shortcut": True,
        "feature_dropout": 0.2,
        "dropout": 0.5,
        "learning_rate": 5e-4,
    },
    "paper": {
        # SIGF's 300, 35 and 70 eyes, for a table that has no split of its own.
        "validation_share": 35 / 405,
        "test_share": 70 / 405,
        "covariate_shortcut": False,
        "centre_pixels": False,
        "cnn_initializer": "glorot_uniform",
        "cnn_momentum": 0.99,
        "head_activation": "linear",
        "dropout_on": "attention",
        "l2_rule": "released",
        "epochs": 400,
        "batch_size": 4,
        "schedule": "staged",
        "stage_learning_rates": (3e-8, 1e-7, 6e-6, 6e-6, 1e-5, 5e-7),
        "stage_shares": tuple(clips / 680 for clips in (680, 172, 172, 88, 80, 48)),
        "monitor": "val_auc",
    },
    "small": {
        **_SMALL_TRANSFORMER,
        "image_size": 48,
        "cnn_width": 8,
        "augment": True,
        "batch_size": 8,
        "d_model": 32,
        "feed_forward": 64,
        "initial_b": 0.0,
        "learning_rate": 3e-3,
        "epochs": 14,
    },
    "tumor-cifar": {
        **_SMALL_TRANSFORMER,
        "view": "whole",
        "image_size": 32,
        "image_encoder": "change",
        "cnn_width": 0,
        "change_places": 8,
        "align_visits": False,
        "covariate_shortcut": False,
        # The label belongs to the whole sequence.
        "use_labels": False,
        "hide_labels": 0.0,
        "augment": True,
        "augmentation": "symmetries",
        "d_model": 32,
        "feed_forward": 64,
        "dropout": 0.0,
        "initial_b": 0.0,
        "delta_months": 12.0,
        "visit_shortcut": True,
        "batch_size": 32,
        "learning_rate": 2e-3,
        "weight_decay": 0.05,
        "epochs": 14,
    },
}
SURVIVAL_PRESETS = {name: {**PRESETS[name], "monitor": "val_loss"} for name in ("default", "paper", "small")}
