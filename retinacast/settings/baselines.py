"""The baselines and controls: what each reads, and how its presets differ from GLIM-Net's."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from pydantic import model_validator

from retinacast.settings import forecaster
from retinacast.settings.common import setting

_SHARED_ENCODERS = ("multiscale", "linear", "a pretrained one")


class Baseline(NamedTuple):
    """A baseline. "own" among `encoders` is its paper's own network.

    `presets` has its changes to each of GLIM-Net's presets, and under "all" those to every one.
    """

    title: str
    encoders: tuple[str, ...]
    presets: Mapping[str, Mapping[str, Any]] = {}
    labels: bool = False
    covariates: bool = False


def _classifier(title: str, paper: dict[str, Any], small: dict[str, Any]) -> Baseline:
    """A single-image network. It is its own encoder, so `default` has no pretrained one to offer."""
    small = {"view": "disc", **small}
    presets = {
        "all": {"image_encoder": "own"},
        "paper": {"view": "disc", **paper},
        "small": small,
        "default": {**forecaster.PRESETS["small"], **small},
        "tumor-cifar": {**small, "view": "whole"},
    }
    return Baseline(title, ("own",), presets)


# Tumor-CIFAR's frames are about two units of time apart.
_CIFAR_TIME = {"time_unit_months": 1.0}
_CIFAR_CNN = {"image_encoder": "multiscale", "cnn_width": 16}
# Without pixels to learn from, the paper's tiny learning rates would leave a control as it started.
_PLAIN_TRAINING = {"schedule": "cosine", "learning_rate": 0.05, "epochs": 20, "augment": False}
_NO_PHOTOGRAPH = {"image_encoder": "none", "view": "whole", "image_size": 16}
_FIXED_RULE = {**_NO_PHOTOGRAPH, **_PLAIN_TRAINING, "epochs": 1, "calibrate": False, "hide_labels": 0.0}

BASELINES: dict[str, Baseline] = {
    "transformer": Baseline(
        "A vanilla transformer",
        _SHARED_ENCODERS,
        {"all": {"time_encoding": False, "time_attention": False}, "tumor-cifar": _CIFAR_CNN},
        labels=True,
        covariates=True,
    ),
    "deepgf": Baseline(
        "DeepGF",
        ("own", *_SHARED_ENCODERS),
        {
            "paper": {"image_encoder": "own", "view": "disc", "d_model": 256},
            "small": {"image_encoder": "own", "view": "disc"},
            "tumor-cifar": {**_CIFAR_TIME, "image_encoder": "own", "cnn_width": 16, "d_model": 64},
        },
        covariates=True,
    ),
    "dlstm": Baseline(
        "DLSTM",
        ("own", *_SHARED_ENCODERS),
        {"tumor-cifar": {**_CIFAR_TIME, "image_encoder": "own", "cnn_width": 15, "head_width": 40}},
        covariates=True,
    ),
    "tlstm": Baseline(
        "tLSTM",
        _SHARED_ENCODERS,
        {"tumor-cifar": _CIFAR_CNN | _CIFAR_TIME},
        labels=True,
        covariates=True,
    ),
    "ag-cnn": _classifier("AG-CNN", {}, {"cnn_width": 8}),
    "deep-cnn": _classifier("Deep CNN", {"cnn_width": 96}, {"cnn_width": 8}),
    "mil-vt": _classifier(
        "MIL-VT",
        {"d_model": 384, "heads": 6, "encoder_layers": 12, "dropout": 0.2},
        {"encoder_layers": 2, "learning_rate": 1e-3},
    ),
    "cabnet": _classifier("CABNet", {"cnn_width": 32}, {"cnn_width": 8}),
    "cog-net": _classifier(
        "An approximation of CoG-Net",
        {"cnn_width": 32, "encoder_layers": 8},
        {"cnn_width": 4},
    ),
    "always-negative": Baseline("A control that always answers no", ("none",), {"all": _FIXED_RULE}),
    "carry-forward": Baseline(
        "A control that repeats the latest label", ("none",), {"all": _FIXED_RULE}, labels=True
    ),
    "times-regression": Baseline(
        "A logistic regression on visit times and their count",
        ("none",),
        {"all": _NO_PHOTOGRAPH | _PLAIN_TRAINING},
    ),
    "photograph-regression": Baseline(
        "A logistic regression on the latest photograph's features",
        _SHARED_ENCODERS,
        {"default": {"learning_rate": 2e-3}, "tumor-cifar": _CIFAR_CNN},
        covariates=True,
    ),
}


class BaselineSettings(forecaster.ForecasterSettings):
    """GLIM-Net's settings, held to what each baseline can use."""

    FROM_SCRATCH = ("multiscale", "linear", "own", "none")

    time_unit_months: float = setting(
        12.0, "The unit of Δt in the LSTM baselines.", when=forecaster.in_models(*forecaster.RECURRENT), gt=0
    )

    @property
    def is_blind(self) -> bool:
        return not BASELINES[self.model].covariates

    @property
    def has_multiscale_network(self) -> bool:
        return super().has_multiscale_network or (self.model, self.image_encoder) == ("deepgf", "own")

    @model_validator(mode="after")
    def _within_reach(self) -> Self:
        baseline = BASELINES[self.model]
        encoders = (*baseline.encoders, "none") if baseline.covariates else baseline.encoders
        if ("a pretrained one" if self.pretrained_encoder else self.image_encoder) not in encoders:
            raise ValueError(f"{self.model} takes the image_encoder {' or '.join(encoders)}")
        if self.use_labels and not baseline.labels:
            raise ValueError(f"{self.model} reads no labels, so use_labels must be false")
        if self.covariates and (
            not baseline.covariates or (self.model, self.image_encoder) == ("dlstm", "own")
        ):
            raise ValueError(f"{self.model} with the image_encoder {self.image_encoder} reads no covariates")
        if self.sees_future:
            raise ValueError("sees_future copies GLIM-Net's released code, which has no baselines")
        if self.model == "transformer" and (self.time_encoding or self.time_attention):
            raise ValueError(
                "transformer is glim without time_encoding and time_attention: use glim for them"
            )
        if self.model == "deepgf" and self.image_encoder == "own" and self.view == "polar":
            raise ValueError("deepgf draws its own polar image, so its view must be disc, fundus or whole")
        return self


def presets_of(name: str) -> dict[str, dict[str, Any]]:
    baseline = BASELINES[name]
    # Only the embedding of change can do without a convolutional network.
    shared = {
        preset: {**values, "cnn_width": values.get("cnn_width", 64) or 8}
        for preset, values in forecaster.PRESETS.items()
    }
    if name != "transformer":  # The head and the penalty of GLIM-Net's released code are its own.
        shared["paper"] |= {"head_activation": "relu", "dropout_on": "residuals", "l2_rule": "kernels"}
    unlabelled = {} if baseline.labels else {"use_labels": False, "hide_labels": 0.0}
    return {
        preset: {
            **values,
            **baseline.presets.get(preset, {}),
            **baseline.presets.get("all", {}),
            **unlabelled,
        }
        for preset, values in shared.items()
    }
