"""The keyword captioner's settings and presets."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from retinacast.settings.common import Settings, Share, When, of_training, setting

# A word of fewer patients' notes than this could point to one of them.
FEW_PATIENTS = 5

_GLOVE = When("the keyword encoder is glove", lambda s: s.keyword_encoder == "glove")
_ATTENTION = When("the decoder is attention", lambda s: s.attends)
_BILSTM = When("the decoder is bilstm", lambda s: not s.attends)


class CaptionerSettings(Settings):
    """The keyword captioner's settings."""

    task = "captioning"
    FROM_SCRATCH = ("multiscale", "none")

    cnn_width: int = setting(8, "Filters in the `multiscale` encoder's first block.", ge=1)
    image_width: int = setting(300, "Width of the photograph's embedding (Eq. 9).", ge=1)

    keyword_encoder: Literal["gpt2", "glove", "bag-of-words", "none"] = setting(
        "gpt2", "`gpt2`, `glove`, `bag-of-words` or `none`.", shapes_data=True
    )
    gpt2_weights: str = setting(
        "openai-community/gpt2", "A hub name or folder. Empty trains a small GPT-2.", shapes_data=True
    )
    fine_tune_gpt2: bool = setting(False, "Train the pretrained GPT-2.")
    gpt2_first_blocks: int = setting(0, "Keep this many of its blocks; 0 for all.", ge=0)
    gpt2_blocks: int = setting(2, "The small GPT-2's blocks.", ge=1)
    gpt2_width: int = setting(32, "Its width.", ge=1)
    gpt2_heads: int = setting(2, "Its heads.", ge=1)
    glove_file: str = setting("", "The file of GloVe vectors.", shapes_data=True, when=_GLOVE)
    max_keyword_tokens: int = setting(
        50, "Tokens of the keywords that are read.", shapes_data=True, ge=1, le=1000
    )
    reinforcement: tuple[Annotated[int, Field(ge=1)], ...] = setting(
        (512, 300), "Widths of the layers after the keyword encoder.", when=_BILSTM
    )
    hide_keywords: Share = of_training(0.0, "Share of examples trained without keywords.")

    decoder: Literal["bilstm", "attention"] = setting(
        "bilstm", "The paper's `bilstm`, or `attention`.", shapes_data=True
    )
    region_grid: int = setting(8, "Regions along each side of the view.", when=_ATTENTION, ge=1)
    standardize: bool = setting(False, "Standardise pretrained features.")
    fusion_width: int = setting(
        0, "A layer that mixes photograph and keywords; 0 for none.", when=_BILSTM, ge=0
    )
    word_width: int = setting(300, "Width of the word vectors.", ge=1)
    forward_units: int = setting(256, "Units of the forward LSTM.", ge=1)
    backward_units: int = setting(256, "Units of the backward LSTM.", when=_BILSTM, ge=1)
    image_dropout: Share = setting(0.0, "Dropout on the photograph's features.")
    dropout: Share = setting(0.0, "Dropout in the decoder.")

    text: Literal["letters", "clinical"] = setting(
        "letters",
        "The paper's `letters`, or `clinical`, which keeps signs and punctuation.",
        shapes_data=True,
    )
    slots: bool = setting(True, "Age, sex, side, numbers, dates, ids and names are slots.", shapes_data=True)
    not_names: tuple[str, ...] = setting((), "Capitalised words that are no names.", shapes_data=True)
    min_word_patients: int = setting(
        FEW_PATIENTS, "Words of fewer patients are unknown.", shapes_data=True, ge=1
    )
    min_word_count: int = setting(2, "Rarer words are unknown.", shapes_data=True, ge=1)
    min_keyword_count: int = setting(1, "The same for keywords.", shapes_data=True, ge=1)
    max_words: int = of_training(50, "The longest description.", shapes_data=True, ge=1, le=1000)
    no_repeat_words: int = of_training(0, "Never repeat a phrase of this length; 0 allows any.", ge=0)
    consensus_samples: int = of_training(0, "Sampled drafts that choose among the beams.", ge=0, le=1000)
    min_epoch_examples: int = of_training(0, "Repeat a small table up to this size in each epoch.", ge=0)

    @property
    def attends(self) -> bool:
        return self.decoder == "attention"

    @property
    def follows_paper(self) -> bool:
        """Whether keywords and drafts are left as the paper leaves them, without our rules."""
        return self.preset == "paper"

    @property
    def holds_training_text(self) -> bool:
        return not self.slots or self.min_word_patients == 1

    @property
    def pretrained_keyword_encoder(self) -> bool:
        return self.pretrained_gpt2 or self.keyword_encoder == "glove"

    @property
    def pretrained_gpt2(self) -> bool:
        return self.keyword_encoder == "gpt2" and bool(self.gpt2_weights)

    @property
    def trains_keyword_encoder(self) -> bool:
        if self.keyword_encoder == "bag-of-words":
            return self.attends
        return self.keyword_encoder == "gpt2" and (self.fine_tune_gpt2 or not self.gpt2_weights)

    @property
    def has_encoder_for_bfloat16(self) -> bool:
        return super().has_encoder_for_bfloat16 or self.trains_keyword_encoder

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
    "view": "fundus",
    "text": "clinical",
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
        "image_encoder": "vgg19",
        "min_word_patients": 1,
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
