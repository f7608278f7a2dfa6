"""The forecasters' settings and presets."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from retinacast.settings.common import Settings, Share

# Hazards are constant within these periods. Saved runs hold their controls' odds for each.
PERIOD_ENDS_MONTHS = (6, 12, 24, 36, 60, 96)


class ForecasterSettings(Settings):
    """GLIM-Net's settings. A field's default is the paper's value, where it gives one."""

    task = "forecasting"
    # Whether the model forecasts for a chosen horizon, rather than for the next visit.
    conditional: ClassVar[bool] = False
    # Whether that risk is of converting by then, rather than of a positive label on that day.
    survival: ClassVar[bool] = False
    FROM_SCRATCH: ClassVar[tuple[str, ...]] = ("multiscale", "linear", "change", "none")
    TRAINING_ONLY = (
        *Settings.TRAINING_ONLY,
        *(
            "clip_visits",
            "target_visit",
            "target_replication",
            "horizon_visits",
            "hide_labels",
            "augment",
            "augmentation",
            "calibrate",
            "confirm_conversion",
        ),
    )

    cnn_width: int = Field(64, ge=0)
    cnn_blocks: int = Field(4, ge=1, le=6)
    stem_stride: int = 4
    centre_pixels: bool = True
    cnn_initializer: Literal["he_uniform", "glorot_uniform"] = "he_uniform"
    cnn_momentum: Share = 0.9
    change_places: int = Field(6, ge=1, le=64)
    align_visits: bool = True
    feature_components: int = Field(32, ge=1)
    feature_dropout: Share = 0.0
    covariates: tuple[str, ...] = ()
    covariate_shortcut: bool = False
    members: int = Field(1, ge=1, le=32)

    d_model: int = Field(512, ge=2)
    heads: int = Field(8, ge=1)
    encoder_layers: int = Field(6, ge=1)
    decoder_layers: int = Field(6, ge=1)
    feed_forward: int = Field(2048, ge=1)
    head_width: int = Field(256, ge=1)
    head_activation: Literal["relu", "linear"] = "relu"
    dropout: Share = 0.5
    dropout_on: Literal["residuals", "attention"] = "residuals"
    l2: float = Field(5e-6, ge=0)
    l2_rule: Literal["kernels", "released"] = "kernels"

    time_encoding: bool = True
    time_attention: bool = True
    initial_a: float = 0.9
    initial_b: float = 2.0
    delta_months: float = Field(96.0, gt=0)
    score_scale: Literal["model", "head"] = "model"
    horizon_scale: Literal["linear", "log"] = "linear"
    label_embedding: Literal["constant", "learned"] = "constant"
    visit_shortcut: bool = False
    sees_future: bool = False

    clip_visits: int = Field(6, ge=0)
    target_visit: int = Field(0, ge=0)
    target_replication: bool = False
    horizon_visits: int = Field(2, ge=1)
    confirm_conversion: bool = False
    use_labels: bool = True
    hide_labels: Share = 0.0
    augment: bool = False
    augmentation: Literal["camera", "symmetries"] = "camera"
    calibrate: bool = True

    @property
    def visits_ahead(self) -> range:
        """How many visits ahead the targets lie: 1 in Eq. 9; 1 and 2 in Eq. 10."""
        return range(1, (self.horizon_visits if self.conditional else 1) + 1)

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

    def idle(self) -> dict[str, str]:
        unread = [] if self.pretrained_encoder else ["feature_components", "feature_dropout"]
        unread += ["augment", "mixed_precision"] * (self.pretrained_encoder and not self.fine_tune_blocks)
        unread += ["cnn_width"] * (self.pretrained_encoder or self.image_encoder == "linear")
        unread += ["mixed_precision"] if self.embeds_change else ["change_places", "align_visits"]
        unread += ["cnn_width", "augment", "view", "image_size"] * (not self.reads_photographs)
        if not self.has_multiscale_network:
            unread += ["cnn_blocks", "stem_stride", "cnn_initializer", "cnn_momentum"]
            unread += ["centre_pixels"] * (self.image_encoder != "linear")
        idle = super().idle() | dict.fromkeys(unread, f"the image encoder is {self.image_encoder}")
        if not self.embeds_horizon:
            idle |= dict.fromkeys(("horizon_visits", "horizon_scale"), "only c-glim embeds a horizon")
        if not self.covariates:
            idle["covariate_shortcut"] = "there are no covariates"
        if not self.time_attention:
            idle |= dict.fromkeys(("initial_a", "initial_b", "delta_months"), "time_attention is false")
        if not self.l2:
            idle["l2_rule"] = "l2 is 0"
        if not self.augment:
            idle["augmentation"] = "augment is false"
        return idle

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({name.casefold() for name in self.covariates}) < len(self.covariates):
            raise ValueError("covariates names a column twice")
        if self.d_model % self.heads and "heads" not in self.idle():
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
        "precision": "auto",
        "image_encoder": "dinov2-small",
        "view": "disc",
        "label_embedding": "learned",
        "visit_shortcut": True,
        "covariate_shortcut": True,
        "feature_dropout": 0.2,
        "dropout": 0.5,
        "learning_rate": 5e-4,
        "epochs": 20,
    },
    "paper": {
        # SIGF's 300, 35 and 70 eyes, for a table that has no split of its own.
        "validation_share": 35 / 405,
        "test_share": 70 / 405,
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
        "precision": "auto",
        "image_size": 48,
        "cnn_width": 8,
        "covariate_shortcut": True,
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
