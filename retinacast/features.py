"""A model's views and features of photographs, kept in memory."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from retinacast.data.photographs.preparation import Prepared, prepare_photographs
from retinacast.data.records import Photograph
from retinacast.models.features import photograph_features
from retinacast.settings.common import View


class Encoded:
    """The views and features of the photographs that one model has met, each made once."""

    def __init__(self, view: View, size: int, encoder: Callable[[], Any], bfloat16: bool = False) -> None:
        self.view, self.size, self._encoder, self.bfloat16 = view, size, encoder, bfloat16
        self.views: dict[Photograph, Prepared] = {}
        self.features: dict[Photograph, np.ndarray] = {}

    def prepare(self, photographs: Iterable[Photograph]) -> list[Prepared]:
        photographs = list(photographs)
        if new := [photograph for photograph in dict.fromkeys(photographs) if photograph not in self.views]:
            self.views.update(zip(new, prepare_photographs(new, self.view, self.size), strict=True))
        return [self.views[photograph] for photograph in photographs]

    def encode(self, photographs: Iterable[Photograph]) -> None:
        if new := [
            photograph for photograph in dict.fromkeys(photographs) if photograph not in self.features
        ]:
            features = photograph_features(self._encoder(), self.prepare(new), self.bfloat16)
            self.features.update(zip(new, features, strict=True))
