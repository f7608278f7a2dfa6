"""How a setting is declared, and the settings that every model has."""

import os
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from retinacast.errors import InputError
from retinacast.hardware import has_fast_bfloat16, nvidia_gpus
from retinacast.parts import IMPORT_PATH, PART_SETTINGS
from retinacast.settings.encoders import APPLICATIONS, CUSTOM, check_image_encoder, is_pretrained

Share = Annotated[float, Field(ge=0, lt=1)]
View = Literal["polar", "disc", "fundus", "whole"]
Changes = Literal["layers", "training", "logs"]


def _import_path(path: str) -> str:
    if path and not IMPORT_PATH.fullmatch(path):
        raise ValueError("expected an import path such as variants:Name, for Name in the file variants.py")
    return path


ImportPath = Annotated[str, AfterValidator(_import_path)]


class When(NamedTuple):
    """A condition on the other settings. `text` completes "it applies only when ..."."""

    text: str
    holds: Callable[[Any], object]


class Role(NamedTuple):
    """What `setting` records of a field."""

    changes: Changes
    shapes_data: bool
    when: tuple[When, ...]


def setting(
    default: Any,
    description: str,
    *,
    changes: Changes = "layers",
    shapes_data: bool = False,
    when: When | list[When] | None = None,
    **limits: Any,
) -> Any:
    """A field of the settings.

    Args:
        default: its value in every preset that names no other.
        description: for docs/settings.md.
        changes: "layers" if a trained model is bound to its value; "training" if a run can be trained
            further with another; "logs" if it decides nothing about the model.
        shapes_data: whether a model and its data sets must agree on it.
        when: the conditions without which it has no effect.
        limits: as for pydantic's `Field`, such as `ge=1`.
    """
    conditions = (when,) if isinstance(when, When) else tuple(when or ())
    role: Any = {"role": Role(changes, shapes_data, conditions)}
    return Field(default, description=description, json_schema_extra=role, **limits)


# A setting with which a run can be trained further at another value.
of_training = partial(setting, changes="training")

PRETRAINED = When("the image encoder is a pretrained one", lambda s: s.pretrained_encoder)
_PHOTOGRAPHS = When("the model reads photographs", lambda s: s.reads_photographs)
_STAGED = When("the schedule is staged", lambda s: s.schedule == "staged")


class Settings(BaseModel):
    """Frozen, validated settings. A run folder saves every value."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, allow_inf_nan=False)

    task: ClassVar[Literal["forecasting", "captioning"]]
    # The image encoders that the model has besides the pretrained ones.
    FROM_SCRATCH: ClassVar[tuple[str, ...]] = ("multiscale",)
    _own_encoder: Any = PrivateAttr(None)

    model: str = setting("glim", "`glim`, `c-glim`, `glim-survival`, `captioner`, a baseline, or your own.")
    preset: str = setting("default", "The values to start from.")
    seed: int = of_training(
        0, "Decides the split, first weights, order of examples and augmentation.", ge=0, lt=2**31
    )
    validation_share: float = of_training(
        0.2, "Share of patients who choose the epoch, calibration and thresholds.", gt=0, lt=1
    )
    test_share: Share = of_training(
        0.2, "Share of patients held out. With 0, `evaluate` needs another table."
    )

    view: View = setting(
        "polar",
        "[What the model sees](photographs.md): `polar`, `disc`, `fundus` or `whole`.",
        shapes_data=True,
        when=_PHOTOGRAPHS,
    )
    image_size: int = setting(
        224, "The view's side in pixels.", shapes_data=True, when=_PHOTOGRAPHS, ge=16, le=1024
    )
    image_encoder: str = setting(
        "multiscale",
        "[A pretrained one](forecasting.md#image-encoders), `multiscale` or `none`. Forecasters also have "
        "`linear` (Table IV's w/o CIE), `change` and, in a baseline, `own`.",
    )
    encoder_weights: str = setting("", "Other weights for a pretrained encoder.", when=PRETRAINED)
    fine_tune_blocks: int = of_training(0, "Train this many of its last blocks.", when=PRETRAINED, ge=0)
    fine_tune_rate_factor: float = of_training(
        0.1,
        "Their learning rate, as a multiple of the others'.",
        when=When("fine_tune_blocks is above 0", lambda s: s.fine_tune_blocks),
        gt=0,
    )

    epochs: int = of_training(20, "Passes over the training examples.", ge=1)
    batch_size: int = of_training(16, "Clips, or captions, in a step.", ge=1)
    learning_rate: float = of_training(
        1e-3,
        "Adam's rate, unless the schedule is staged.",
        when=When("the schedule is not staged", lambda s: s.schedule != "staged"),
        gt=0,
    )
    schedule: Literal["constant", "cosine", "staged"] = of_training(
        "constant", "`constant`, `cosine`, or `staged` for active convergence."
    )
    stage_epochs: int = of_training(5, "Epochs in each stage but the last.", when=_STAGED, ge=1)
    stage_learning_rates: tuple[Annotated[float, Field(gt=0)], ...] = of_training(
        (), "A rate for each stage.", when=_STAGED
    )
    stage_shares: tuple[Annotated[float, Field(gt=0, le=1)], ...] = of_training(
        (), "The share of examples that each stage keeps.", when=_STAGED
    )
    weight_decay: float = of_training(0.0, "Decoupled decay of matrices and kernels.", ge=0)
    clip_norm: float = of_training(0.0, "The gradient's largest norm; 0 for no limit.", ge=0)
    loss: ImportPath = of_training("", "[Your own loss](experiments.md#your-own-idea).")
    monitor: Literal["val_loss", "val_auc"] = of_training(
        "val_loss",
        "What chooses the best epoch: `val_loss` (with `l2`), or `val_auc` if validation has both labels.",
    )
    patience: int = of_training(0, "Stop after this many epochs without improving; 0 for never.", ge=0)

    all_devices: bool = of_training(False, "Share each batch among all GPUs.")
    precision: Literal["float32", "bfloat16", "auto"] = of_training(
        "float32",
        "`float32`, [`bfloat16` or `auto`](python.md#precision).",
        when=When("the model has an encoder that can use bfloat16", lambda s: s.has_encoder_for_bfloat16),
    )
    xla: bool = of_training(False, "Compile the training step with XLA.")
    csv_log: bool = setting(False, "Write `training-log.csv` in the run's folder.", changes="logs")
    tensorboard: bool = setting(False, "Write `tensorboard/` there.", changes="logs")

    @classmethod
    def roles(cls) -> dict[str, Role]:
        fields: dict[str, Any] = cls.model_fields
        return {name: field.json_schema_extra["role"] for name, field in fields.items()}

    @classmethod
    def that_change(cls, *what: Changes) -> list[str]:
        """The names of the settings that change the layers, the training or the logs."""
        return [name for name, role in cls.roles().items() if role.changes in what]

    def unused(self) -> dict[str, str]:
        """The settings that the others leave without effect, each with the reason."""
        return {
            name: f"it applies only when {condition.text}"
            for name, role in self.roles().items()
            for condition in role.when
            if not condition.holds(self)
        }

    def shape_of_data(self) -> dict[str, Any]:
        """All that a model and its data sets must agree on."""
        return {name: getattr(self, name) for name, role in self.roles().items() if role.shapes_data}

    def require_suiting(self, data: "Settings") -> None:
        """Raise InputError unless a model of these settings suits data sets that were made with `data`."""
        if self.task != data.task:
            raise InputError(f"These data sets are for {data.model}, and not for {self.model}.")
        of_data = data.shape_of_data()
        for name, value in self.shape_of_data().items():
            if value != of_data[name]:
                raise InputError(
                    f"{name} is {value!r} for the model and {of_data[name]!r} for its data. Give "
                    "retinacast.datasets the same model, preset and settings."
                )

    @property
    def own_parts(self) -> dict[str, str]:
        """The import path of each part of the user's that is in effect, by the name of its setting."""
        paths = {name: path for name in PART_SETTINGS if ":" in (path := getattr(self, name, ""))}
        return {name: path for name, path in paths.items() if name not in self.unused()}

    @property
    def short_name(self) -> str:
        """The model's name without any module, for the name of a folder."""
        return self.model.rpartition(":")[2]

    @property
    def full_name(self) -> str:
        """Such as "glim", or "glim with variants:AdditiveTime"."""
        further = " and ".join(path for name, path in self.own_parts.items() if name != "model")
        return f"{self.model} with {further}" if further else self.model

    @property
    def own_encoder(self) -> Any:
        """The Keras model that was given as `image_encoder`, whose value is then "custom"."""
        return self._own_encoder

    def with_own_encoder(self, encoder: Any) -> Self:
        settings = self.model_copy()
        settings._own_encoder = encoder
        return settings

    @property
    def reads_photographs(self) -> bool:
        return self.image_encoder != "none"

    @property
    def pretrained_encoder(self) -> bool:
        return is_pretrained(self.image_encoder)

    @property
    def frozen_encoder(self) -> bool:
        return self.pretrained_encoder and not self.fine_tune_blocks

    @property
    def has_encoder_for_bfloat16(self) -> bool:
        return self.image_encoder not in ("change", "none")

    @property
    def embeds_in_bfloat16(self) -> bool:
        """Whether a frozen image encoder computes in bfloat16, in training and whenever the run is used."""
        return self.precision == "bfloat16" and self.frozen_encoder

    @property
    def gains_from_bfloat16(self) -> bool:
        """A network of the user's, or of keras.applications, may have layers that bfloat16 spoils."""
        name = self.image_encoder
        return self.pretrained_encoder and not (name in (CUSTOM, *APPLICATIONS) or name.endswith(".keras"))

    def with_precision_chosen(self) -> Self:
        """The settings with the precision `auto` replaced by the one that suits this machine."""
        if self.precision != "auto":
            return self
        alone = not os.environ.get("TF_CONFIG")  # Its machines must agree, and their processors may differ.
        quicker = self.gains_from_bfloat16 and alone and has_fast_bfloat16() and not nvidia_gpus()
        return self.model_copy(update={"precision": "bfloat16" if quicker else "float32"})

    @field_validator("image_encoder")
    @classmethod
    def _known_encoder(cls, name: str, info: ValidationInfo) -> str:
        return check_image_encoder(name, cls.FROM_SCRATCH, info.data.get("image_size", 224))

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.validation_share + self.test_share >= 1:
            raise ValueError("validation_share and test_share must leave some patients to train on")
        if self.schedule == "staged":
            shares = list(self.stage_shares)
            if not 0 < len(self.stage_learning_rates) == len(shares):
                raise ValueError("a staged schedule needs as many stage_shares as stage_learning_rates")
            if shares != sorted(shares, reverse=True) or shares[0] != 1:
                raise ValueError("stage_shares must start at 1 and never rise")
        return self
