"""The settings that every model has."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from retinacast.errors import InputError

Share = Annotated[float, Field(ge=0, lt=1)]
PretrainedEncoder = Literal["resnet18", "dinov2-small", "vgg16", "vgg19"]
View = Literal["polar", "disc", "fundus", "whole"]


def require_image_size(encoder: str, size: int) -> None:
    """Raise InputError if a pretrained encoder can't take this size."""
    if encoder == "resnet18" and size < 32:
        raise InputError(f"resnet18 needs an image_size of 32 or more, and got {size}.")
    if encoder == "dinov2-small" and (size < 14 or size % 14):
        below = max(size // 14, 1) * 14
        raise InputError(
            f"dinov2-small needs an image_size that is a multiple of 14, and got {size}. "
            f"Try {below} or {below + 14}."
        )
    if encoder.startswith("vgg") and size != 224:
        raise InputError(f"{encoder} needs an image_size of 224, and got {size}.")


class Settings(BaseModel):
    """Frozen, validated settings. docs/settings.md describes each.

    A run folder saves every value, so a field's default matters only to runs saved before the field
    existed: a new field's default must keep the earlier behaviour. Advice belongs in the presets.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: str
    preset: str = "default"
    seed: int = Field(0, ge=0, lt=2**31)

    validation_share: float = Field(0.2, gt=0, lt=1)
    test_share: Share = 0.2

    view: View = "polar"
    image_size: int = Field(224, ge=16, le=1024)
    encoder_weights: str = ""

    epochs: int = Field(30, ge=1)
    batch_size: int = Field(16, ge=1)
    learning_rate: float = Field(1e-3, gt=0)
    schedule: Literal["constant", "cosine", "staged"] = "constant"
    stage_epochs: int = Field(5, ge=1)
    stage_learning_rates: tuple[Annotated[float, Field(gt=0)], ...] = ()
    stage_shares: tuple[Annotated[float, Field(gt=0, le=1)], ...] = ()
    weight_decay: float = Field(0.0, ge=0)
    clip_norm: float = Field(0.0, ge=0)
    monitor: Literal["val_loss", "val_auc"] = "val_loss"
    patience: int = Field(0, ge=0)

    all_devices: bool = False
    mixed_precision: bool = False
    xla: bool = False

    def idle(self) -> dict[str, str]:
        """The settings that the others leave without effect, each with the reason."""
        stages = ("stage_epochs", "stage_learning_rates", "stage_shares")
        unread = ("learning_rate",) if self.schedule == "staged" else stages
        return dict.fromkeys(unread, f"the schedule is {self.schedule}")

    @model_validator(mode="after")
    def _usable(self) -> Self:
        require_image_size(getattr(self, "image_encoder", ""), self.image_size)
        if self.validation_share + self.test_share >= 1:
            raise ValueError("validation_share and test_share must leave some patients to train on")
        if self.schedule == "staged":
            if not 0 < len(self.stage_learning_rates) == len(self.stage_shares):
                raise ValueError("a staged schedule needs as many stage_shares as stage_learning_rates")
            if (
                list(self.stage_shares) != sorted(self.stage_shares, reverse=True)
                or self.stage_shares[0] != 1
            ):
                raise ValueError("stage_shares must start at 1 and never rise")
        return self
