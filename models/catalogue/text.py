"""Items' texts as short vectors, from a pretrained encoder."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..attributes import Value
from ..errors import InputError
from .encoder import TextEncoder

TEXT_SIZE = 128
_PROSE_WORDS, _MOST_CHARACTERS, _SAMPLE = 5, 1_000, 50_000
_warn_once = cache(logging.getLogger(__name__).warning)


def text_of(name: str, attributes: Mapping[str, Value]) -> str:
    """The name, and any attribute that is prose."""
    prose = (
        x for _, x in sorted(attributes.items()) if isinstance(x, str) and len(x.split()) >= _PROSE_WORDS
    )
    return ". ".join(filter(None, [name, *prose]))[:_MOST_CHARACTERS]


@dataclass(frozen=True)
class Text:
    encoder: TextEncoder
    projection: np.ndarray  # [D + 1, TEXT_SIZE], with the bias last
    vectors: np.ndarray  # [items, TEXT_SIZE], of length 1, or 0 for an item with no text

    @staticmethod
    def of(encoder: TextEncoder, texts: Sequence[str], advance: Callable[[float], None]) -> Text:
        """Keeps the directions in which these texts differ most, and evens them out half way."""
        if not any(texts):
            raise InputError("--text-model needs an item file (--items) with names or descriptions")
        encoded = encoder.encode(texts, advance)
        sample = encoded[encoded.any(1)][:: len(texts) // _SAMPLE + 1]
        _, spreads, directions = np.linalg.svd(sample - sample.mean(0), full_matrices=False)
        kept = (directions.T / np.sqrt(spreads + 0.1 * spreads[0] + 1e-6))[:, :TEXT_SIZE]
        projection = np.pad(
            np.vstack([kept, -sample.mean(0) @ kept]), ((0, 0), (0, TEXT_SIZE - kept.shape[1]))
        )
        return Text(encoder, projection, _shortened(encoded, projection))

    def embed(self, texts: Sequence[str], are_queries: bool = False) -> np.ndarray:
        """Text vectors for new items or for queries. Where the encoder cannot run, they do without."""
        try:
            return _shortened(self.encoder.encode(texts, are_queries=are_queries), self.projection)
        except InputError as error:
            _warn_once("New items and queries are ranked without their text, since %s", str(error))
            return np.zeros((len(texts), TEXT_SIZE), np.float32)

    def check(self, items: int) -> None:
        shapes = self.vectors.shape, self.projection.shape[1:]
        if shapes != ((items, TEXT_SIZE), (TEXT_SIZE,)) or not np.isfinite(self.projection.sum()):
            raise ValueError("its text model is damaged")


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)).astype(np.float32)


def _shortened(encoded: np.ndarray, projection: np.ndarray) -> np.ndarray:
    return unit_rows(encoded @ projection[:-1] + projection[-1]) * encoded.any(1, keepdims=True)
