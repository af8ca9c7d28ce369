"""A pretrained sentence encoder: a transformer under ONNX Runtime, or a static table as in model2vec."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from ..errors import InputError

_MOST_TOKENS, _BATCH = 64, 32
_GRAPHS = "onnx/model.onnx", "model.onnx"
_EXAMPLE = "Xenova/all-MiniLM-L6-v2"
# By the name that Sentence Transformers gives each. From [texts, tokens, D] to [texts, D].
POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda vectors: vectors.mean(1),
    "cls": lambda vectors: vectors[:, 0],
    "max": lambda vectors: vectors.max(1),
    "lasttoken": lambda vectors: vectors[:, -1],
}


@dataclass(frozen=True)
class TextEncoder:
    """A version keeps it whole, so a server downloads nothing."""

    tokenizer: np.ndarray  # the bytes of tokenizer.json
    weights: np.ndarray  # the bytes of an ONNX graph, or a table [tokens, D] float32
    pooling: str = "mean"  # of the tokens' vectors: one of POOLINGS
    item_prefix: str = ""  # what the model was trained to find in front of a document,
    query_prefix: str = ""  # and in front of a query

    @staticmethod
    def fetch(name: str) -> TextEncoder:
        """Load an encoder from a folder, or from the Hugging Face Hub."""
        if not (tokenizer := _file_of(name, "tokenizer.json")):
            raise InputError(
                f"--text-model {name}: found no folder or Hugging Face model of that name with a "
                f"tokenizer.json; try {_EXAMPLE}"
            )
        # The table comes first: model2vec also ships a graph, which takes other inputs.
        if (table := _table_in(name)) is not None:
            return TextEncoder(np.fromfile(tokenizer, np.uint8), table)
        if not (graph := next(filter(None, (_file_of(name, file) for file in _GRAPHS)), None)):
            raise InputError(
                f"--text-model {name}: it has neither {_GRAPHS[0]} nor a static table of embeddings; "
                f"use an ONNX export, such as {_EXAMPLE}"
            )
        weights = np.fromfile(graph, np.uint8)
        return TextEncoder(np.fromfile(tokenizer, np.uint8), weights, _pooling_of(name), *_prefixes_of(name))

    def encode(
        self,
        texts: Sequence[str],
        advance: Callable[[float], None] = lambda _: None,
        are_queries: bool = False,
    ) -> np.ndarray:
        """[texts, D], of length 1; or zero for an empty text."""
        tokenizer, embed = self._opened
        prefix, pool = self.query_prefix if are_queries else self.item_prefix, POOLINGS[self.pooling]
        tokens = [
            tokenizer.encode(prefix + text, add_special_tokens=self.weights.ndim == 1).ids for text in texts
        ]
        found = np.zeros((len(texts), embed(np.zeros((1, 1), np.int64)).shape[2]), np.float32)
        lengths, done = np.array([len(own) * bool(text) for own, text in zip(tokens, texts, strict=True)]), 0
        for length in np.unique(lengths[lengths > 0]):  # equal lengths need no padding
            equal = np.flatnonzero(lengths == length)
            for batch in np.split(equal, range(_BATCH, len(equal), _BATCH)):
                found[batch] = pool(embed(np.array([tokens[at] for at in batch], np.int64)))
                advance((done := done + len(batch)) / len(texts))
        return found / np.linalg.norm(found, axis=1, keepdims=True).clip(1e-12)

    @cached_property
    def _opened(self) -> tuple[Any, Callable[[np.ndarray], np.ndarray]]:
        """The tokenizer, and the function from tokens [B, n] to vectors [B, n, D]."""
        tokenizers, runtime = _extra("tokenizers"), _extra("onnxruntime")
        try:
            tokenizer = tokenizers.Tokenizer.from_str(self.tokenizer.tobytes().decode())
            tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_length=_MOST_TOKENS)
            embed = self.weights.__getitem__ if self.weights.ndim == 2 else _session(runtime, self.weights)
            return tokenizer.compile(), embed
        except Exception as error:  # neither library has a base class for its errors
            raise InputError(f"the text model will not run: {' '.join(str(error).split())}") from error


def _session(runtime: Any, graph: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = runtime.InferenceSession(graph.tobytes(), options, ["CPUExecutionProvider"])

    def embed(tokens: np.ndarray) -> np.ndarray:
        inputs = {"input_ids": tokens, "attention_mask": 0 * tokens + 1, "token_type_ids": 0 * tokens}
        inputs["position_ids"] = (0 * tokens + 1).cumsum(1) - 1
        return session.run(None, {wanted.name: inputs[wanted.name] for wanted in session.get_inputs()})[0]

    return embed


def _file_of(model: str, file: str) -> Path | None:
    if Path(model).is_dir():
        return path if (path := Path(model, file)).is_file() else None
    hub = _extra("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(model, file))
    except (hub.errors.RemoteEntryNotFoundError, hub.errors.RepositoryNotFoundError, ValueError):
        return None
    except OSError as error:
        reply = getattr(error.__cause__, "response", None)
        if reply is not None and reply.status_code == 404:
            return None  # as a mirror says it
        raise InputError(f"--text-model {model}: it could not be downloaded: {error}") from error


def _config_of(model: str, file: str) -> dict[str, Any]:
    path = _file_of(model, file)
    try:
        return dict(json.loads(path.read_bytes())) if path else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"--text-model {model}: its {file} is not a JSON object") from error


def _pooling_of(model: str) -> str:
    config = _config_of(model, "1_Pooling/config.json")
    chosen = [key.split("_")[2] for key, on in config.items() if key.startswith("pooling_mode_") and on]
    pooling = config.get("pooling_mode") or "+".join(chosen) or "mean"
    if not isinstance(pooling, str) or pooling not in POOLINGS:
        raise InputError(
            f"--text-model {model}: it pools by {pooling}, and jagrank has {', '.join(POOLINGS)}"
        )
    return pooling


def _prefixes_of(model: str) -> tuple[str, str]:
    """The prefixes that the model wants before an item's text, and before a query."""
    config = _config_of(model, "config_sentence_transformers.json")
    prompts = config.get("prompts") or {}
    usual = prompts.get(config.get("default_prompt_name"), "")
    of_items = next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), usual)
    return of_items, prompts.get("query") or usual


def _table_in(model: str) -> np.ndarray | None:
    """A static model's vector for each token. A transformer's large file is not even fetched."""
    if _config_of(model, "config.json").get("model_type", "model2vec") != "model2vec":
        return None
    if not (file := _file_of(model, "model.safetensors")):
        return None
    with suppress(safetensors.SafetensorError, KeyError, TypeError):
        tensors = safetensors.numpy.load_file(file)
        # A table may share its rows among tokens, and weigh each token.
        table = tensors["embeddings"].astype(np.float32)[tensors.get("mapping", slice(None))]
        return table * np.asarray(tensors.get("weights", 1), np.float32).reshape(-1, 1)
    return None


def _extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            'a text model needs the extra `text`: pip install ".[text]" in a checkout'
        ) from error
