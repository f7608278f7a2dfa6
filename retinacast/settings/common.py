"""The settings that every model has."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from retinacast.settings.encoders import check_image_encoder, is_pretrained

Share = Annotated[float, Field(ge=0, lt=1)]
View = Literal["polar", "disc", "fundus", "whole"]


class Settings(BaseModel):
    """Frozen, validated settings. docs/settings.md describes each.

    A run folder saves every value, so a field's default matters only to runs saved before the field
    existed: a new field's default must keep the earlier behaviour. Advice belongs in the presets.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, allow_inf_nan=False)

    task: ClassVar[Literal["forecasting", "captioning"]]
    # The settings that leave a model's layers as they are, so that a run can be trained on with others.
    TRAINING_ONLY: ClassVar[tuple[str, ...]] = (
        *("seed", "validation_share", "test_share", "epochs", "batch_size", "learning_rate", "schedule"),
        *("stage_epochs", "stage_learning_rates", "stage_shares", "weight_decay", "clip_norm", "monitor"),
        *("patience", "fine_tune_blocks", "fine_tune_rate_factor", "all_devices", "mixed_precision", "xla"),
        *("precision", "tensorboard", "csv_log"),
    )
    # The image encoders that the model has besides the pretrained ones.
    FROM_SCRATCH: ClassVar[tuple[str, ...]] = ("multiscale",)
    _own_encoder: Any = PrivateAttr(None)

    model: str
    preset: str = "default"
    seed: int = Field(0, ge=0, lt=2**31)

    validation_share: float = Field(0.2, gt=0, lt=1)
    test_share: Share = 0.2

    view: View = "polar"
    image_size: int = Field(224, ge=16, le=1024)
    image_encoder: str = "multiscale"
    encoder_weights: str = ""
    fine_tune_blocks: int = Field(0, ge=0)
    fine_tune_rate_factor: float = Field(0.1, gt=0)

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
    precision: Literal["float32", "bfloat16", "auto"] = "float32"
    mixed_precision: bool = False
    xla: bool = False

    tensorboard: bool = False
    csv_log: bool = False

    @property
    def own_encoder(self) -> Any:
        """The Keras model that was given as `image_encoder`, whose value is then "custom"."""
        return self._own_encoder

    @property
    def pretrained_encoder(self) -> bool:
        return is_pretrained(self.image_encoder)

    @property
    def trains_in_bfloat16(self) -> bool:
        """Whether the encoders that are trained, if any, compute in bfloat16 in the training step."""
        return self.mixed_precision or self.precision == "bfloat16"

    @property
    def embeds_in_bfloat16(self) -> bool:
        """Whether a frozen image encoder computes in bfloat16, in training and whenever the run is used."""
        return self.precision == "bfloat16" and self.pretrained_encoder and not self.fine_tune_blocks

    @property
    def uses_bfloat16(self) -> bool:
        trained = self.trains_in_bfloat16 and not {"precision", "mixed_precision"} & self.idle().keys()
        return trained or self.embeds_in_bfloat16

    def with_own_encoder(self, encoder: Any) -> Self:
        settings = self.model_copy()
        settings._own_encoder = encoder
        return settings

    def idle(self) -> dict[str, str]:
        """The settings that the others leave without effect, each with the reason."""
        stages = ("stage_epochs", "stage_learning_rates", "stage_shares")
        unread = ("learning_rate",) if self.schedule == "staged" else stages
        idle = dict.fromkeys(unread, f"the schedule is {self.schedule}")
        if not self.fine_tune_blocks:
            idle["fine_tune_rate_factor"] = "fine_tune_blocks is 0"
        if not self.pretrained_encoder:
            idle |= dict.fromkeys(
                ("encoder_weights", "fine_tune_blocks"), f"the image encoder is {self.image_encoder}"
            )
        if self.image_encoder in ("change", "none") and not getattr(self, "trains_keyword_encoder", False):
            idle["precision"] = f"the image encoder is {self.image_encoder}"
        return idle

    @field_validator("image_encoder")
    @classmethod
    def _known_encoder(cls, name: str, info: ValidationInfo) -> str:
        return check_image_encoder(name, cls.FROM_SCRATCH, info.data.get("image_size", 224))

    @model_validator(mode="after")
    def _usable(self) -> Self:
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
