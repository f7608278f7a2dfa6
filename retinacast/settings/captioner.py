"""The keyword captioner's settings and presets."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from retinacast.settings.common import Settings, Share

_UNREAD_BY = {
    "bilstm": ("region_grid", "borrow_keywords"),
    "attention": ("reinforcement", "fusion_width", "backward_units"),
}


class CaptionerSettings(Settings):
    """Settings of the keyword captioner. docs/captioner.md describes each."""

    task = "captioning"
    FROM_SCRATCH = ("multiscale", "none")
    TRAINING_ONLY = (
        *Settings.TRAINING_ONLY,
        "hide_keywords",
        "borrow_keywords",
        "max_words",
        "no_repeat_words",
        "min_epoch_examples",
    )

    image_encoder: str = "vgg19"
    cnn_width: int = Field(8, ge=1)
    image_width: int = Field(300, ge=1)

    keyword_encoder: Literal["gpt2", "glove", "bag-of-words", "none"] = "gpt2"
    gpt2_weights: str = "openai-community/gpt2"
    fine_tune_gpt2: bool = False
    gpt2_first_blocks: int = Field(0, ge=0)
    gpt2_blocks: int = Field(2, ge=1)
    gpt2_width: int = Field(32, ge=1)
    gpt2_heads: int = Field(2, ge=1)
    glove_file: str = ""
    max_keyword_tokens: int = Field(50, ge=1, le=1000)
    reinforcement: tuple[Annotated[int, Field(ge=1)], ...] = (512, 300)
    hide_keywords: Share = 0.0

    decoder: Literal["bilstm", "attention"] = "bilstm"
    region_grid: int = Field(8, ge=1)
    borrow_keywords: Share = 0.3
    standardize: bool = False
    fusion_width: int = Field(0, ge=0)
    word_width: int = Field(300, ge=1)
    forward_units: int = Field(256, ge=1)
    backward_units: int = Field(256, ge=1)
    image_dropout: Share = 0.0
    dropout: Share = 0.0

    text: Literal["letters", "clinical"] = "letters"
    split_characters: bool = False
    slots: bool = True
    min_word_count: int = Field(2, ge=1)
    min_keyword_count: int = Field(1, ge=1)
    max_words: int = Field(50, ge=1, le=1000)
    no_repeat_words: int = Field(0, ge=0)
    consensus_samples: int = Field(0, ge=0, le=1000)
    min_epoch_examples: int = Field(0, ge=0)

    @property
    def attends(self) -> bool:
        return self.decoder == "attention"

    @property
    def pretrained_gpt2(self) -> bool:
        return self.keyword_encoder == "gpt2" and bool(self.gpt2_weights)

    @property
    def trains_keyword_encoder(self) -> bool:
        if self.keyword_encoder == "bag-of-words":
            return self.attends
        return self.keyword_encoder == "gpt2" and (self.fine_tune_gpt2 or not self.gpt2_weights)

    def idle(self) -> dict[str, str]:
        trains_an_encoder = (
            self.image_encoder == "multiscale" or self.fine_tune_blocks or self.trains_keyword_encoder
        )
        idle = super().idle() | ({} if trains_an_encoder else {"mixed_precision": "no encoder is trained"})
        return idle | dict.fromkeys(_UNREAD_BY[self.decoder], f"the decoder is {self.decoder}")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.image_encoder == self.keyword_encoder == "none":
            raise ValueError("image_encoder and keyword_encoder can't both be none")
        if self.gpt2_width % self.gpt2_heads:
            raise ValueError(
                f"gpt2_width ({self.gpt2_width}) must be a multiple of gpt2_heads ({self.gpt2_heads})"
            )
        if self.no_repeat_words == 1:
            raise ValueError("no_repeat_words must be at least 2, or 0 to allow any repeat")
        if self.monitor != "val_loss":
            raise ValueError("the captioner has no AUC, so monitor must be val_loss")
        return self


_ADVISED: dict[str, Any] = {
    "precision": "auto",
    "view": "fundus",
    "text": "clinical",
    "split_characters": True,
    "max_words": 100,
    "no_repeat_words": 4,
    "consensus_samples": 48,
    "hide_keywords": 0.1,
    "min_epoch_examples": 512,
    "batch_size": 32,
    "learning_rate": 3e-3,
    "schedule": "cosine",
    "clip_norm": 5.0,
}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        **_ADVISED,
        "image_encoder": "dinov2-small",
        "image_size": 168,
        "gpt2_first_blocks": 1,
        "decoder": "attention",
        "standardize": True,
        "image_width": 128,
        "reinforcement": (256, 128),
        "fusion_width": 128,
        "word_width": 128,
        "forward_units": 128,
        "backward_units": 32,
        "image_dropout": 0.7,
        "weight_decay": 0.7,
        "dropout": 0.3,
        "epochs": 20,
        "patience": 5,
    },
    "paper": {
        "view": "whole",
        "split_characters": True,
        "slots": False,
        "min_keyword_count": 2,
        "fine_tune_gpt2": True,
        "epochs": 2,
        "batch_size": 64,
    },
    "small": {
        **_ADVISED,
        "image_encoder": "multiscale",
        "image_size": 64,
        "gpt2_weights": "",
        "image_width": 32,
        "reinforcement": (64, 32),
        "word_width": 32,
        "forward_units": 64,
        "backward_units": 16,
        "learning_rate": 5e-3,
        "epochs": 15,
    },
}
