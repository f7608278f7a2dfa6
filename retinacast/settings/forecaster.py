"""The forecasters' settings and presets."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from retinacast.settings.common import PretrainedEncoder, Settings, Share


class ForecasterSettings(Settings):
    """Settings of GLIM-Net and C-GLIM-Net. A field's default is the paper's value, where it gives one."""

    image_encoder: Literal["multiscale", "linear"] | PretrainedEncoder = "multiscale"
    cnn_width: int = Field(64, ge=1)
    covariates: tuple[str, ...] = ()

    d_model: int = Field(512, ge=2)
    heads: int = Field(8, ge=1)
    encoder_layers: int = Field(6, ge=1)
    decoder_layers: int = Field(6, ge=1)
    feed_forward: int = Field(2048, ge=1)
    head_width: int = Field(256, ge=1)
    dropout: Share = 0.5
    l2: float = Field(5e-6, ge=0)

    time_encoding: bool = True
    time_attention: bool = True
    initial_a: float = 0.9
    initial_b: float = 2.0
    delta_months: float = Field(96.0, gt=0)
    score_scale: Literal["model", "head"] = "model"
    label_embedding: Literal["constant", "learned"] = "constant"
    sees_future: bool = False

    clip_visits: int = Field(6, ge=0)
    use_labels: bool = True
    hide_labels: Share = 0.0
    augment: bool = False
    calibrate: bool = True

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.d_model % self.heads:
            raise ValueError(f"d_model ({self.d_model}) must be a multiple of heads ({self.heads})")
        if self.clip_visits == 1:
            raise ValueError("clip_visits must be at least 2, or 0 for whole histories")
        return self


PRESETS: dict[str, dict[str, Any]] = {"default": {}, "paper": {}, "small": {}}
