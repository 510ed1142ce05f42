"""Turning texts into unit vectors, with an ONNX model or the caller's function."""

import logging
import mmap
import os
import re
import threading
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from caselore.cases import limits
from caselore.cases.errors import InputError, ModelError, quote, requires_extra
from caselore.cases.features import Text
from caselore.cases.features.text import CUSTOM
from caselore.cases.schema import Schema
from caselore.retrieve.arrays import Array

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
# The most tokens of a passage that the model reads, and the most in one batch.
_TOKENS, _BATCH_TOKENS = 256, 2048

# A tensor's protobuf entry with the key "location", up to the length of its value, which is a file's name.
_EXTERNAL_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")
_FIXED_TEXT = "The quick repair of 3 leaking pipes failed because EntityManager was closed."
# About what fits in the 256 tokens that small models are trained on.
_PASSAGE_CHARS = 1000
_QUERY_PASSAGES = 8
# One model's fingerprints differ a little, since they are stored in half precision and hardware varies.
_SAME_MODEL_COSINE = 0.998

_log = logging.getLogger("caselore")
_loading = threading.Lock()


class Embedder:
    """Checks and normalises what an embedding function gives. `query` caches recent queries."""

    def __init__(self, function: Callable[[list[str]], Any]) -> None:
        self.function = function
        self.query = lru_cache(256)(self._query)

    @cached_property
    def fingerprint(self) -> Array:
        """Tells models apart whatever they are called, so that the vectors of two never mix."""
        return np.asarray(self._vectors([_FIXED_TEXT])[0])

    def texts(self, texts: Sequence[str]) -> list[Array]:
        """For each text, a vector for each of its passages."""
        pieces = [passages(text) for text in texts]
        found = self._vectors([piece for of_text in pieces for piece in of_text])
        if found.shape[1] != len(self.fingerprint):
            raise InputError("The embedder gave vectors of different lengths.")
        return np.split(found, np.cumsum([len(of_text) for of_text in pieces[:-1]], dtype=int))

    def _query(self, text: str) -> Array:
        return self.texts([text[: _PASSAGE_CHARS * _QUERY_PASSAGES]])[0]

    def _vectors(self, texts: list[str]) -> Array:
        output = self.function(texts)
        try:
            found = np.array(output if hasattr(output, "__len__") else list(output), np.float32)
        except (TypeError, ValueError):
            found = np.empty(0, np.float32)
        if found.ndim != 2 or len(found) != len(texts) or not 0 < found.shape[1] <= limits.VECTOR_LENGTH:
            raise InputError(
                f"The embedder must give one vector for each text, all of one length up to {limits.VECTOR_LENGTH:,}."
            )
        if not np.isfinite(found).all():
            raise InputError("The embedder gave a vector with NaN or infinity in it.")
        return np.asarray(found / np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1e-30))


class _Absent(Embedder):
    """Stands for a function that this process was not given. It is no stored model, so queries go by keywords."""

    def __init__(self) -> None:
        self.fingerprint = np.empty(0, np.float32)


_named_models: dict[str, Embedder] = {}


class Progress(NamedTuple):
    """Every text of a part had vectors from `embedder` as of the write `seq`, which has this `stamp`."""

    embedder: Embedder
    seq: int
    stamp: int


class Embedders:
    """The embedders of one casebook's parts, and how far this process knows each part to be embedded."""

    def __init__(self) -> None:
        self._passed: dict[str, Embedder] = {}
        self._absent: dict[str, Embedder] = {}
        self.done: dict[str, Progress] = {}

    def adopt(self, schema: Schema) -> None:
        """Take the embedding functions from a caller's schema, since they cannot be stored."""
        for part, feature in schema.parts.items():
            function = getattr(feature, "embedder", None) if feature.traits.text else None
            if callable(function) and (part not in self._passed or self._passed[part].function != function):
                self._passed[part] = Embedder(function)

    def of(self, part: str, feature: Text) -> Embedder:
        name = feature.embedder if isinstance(feature.embedder, str) else CUSTOM
        if name == CUSTOM:
            if part not in self._passed and part not in self._absent:
                self._absent[part] = _Absent()
                _log.warning(
                    "%s is embedded by a function of yours. Until you pass it, it is matched by keywords alone.",
                    quote(part),
                )
            return self._passed.get(part) or self._absent[part]
        with _loading:
            if name not in _named_models:
                _named_models[name] = Embedder(OnnxModel(name))
            return _named_models[name]

    def is_available(self, part: str, feature: Text) -> bool:
        return feature.embedder != CUSTOM or part in self._passed


def same_model(ours: Array, theirs: Array | None) -> bool:
    """Whether two fingerprints are of one model."""
    return theirs is not None and len(ours) == len(theirs) and float(ours @ theirs) > _SAME_MODEL_COSINE


def passages(text: str) -> list[str]:
    """Pieces of about equal length, cut at spaces where there are any."""
    # Scripts that take more bytes a character take more tokens too.
    count = -(-len(text.encode()) // _PASSAGE_CHARS)
    cuts = [0]
    for place in range(1, count):
        cut = len(text) * place // count
        cuts.append(max(text.rfind(" ", cut - 40, cut), text.rfind("\n", cut - 40, cut)) + 1 or cut)
    pieces = (text[start:end].strip() for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True))
    return [piece for piece in pieces if piece]


class OnnxModel:
    """Mean-pooled token vectors. `name` is "default", a repository on the Hugging Face hub, or a folder."""

    def __init__(self, name: str) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        with requires_extra("An embedding model", "embeddings"):
            import onnxruntime
            from tokenizers import Tokenizer

            weights, vocabulary = _model_files(DEFAULT_MODEL if name == "default" else name)
        try:
            self._tokenizer = Tokenizer.from_file(vocabulary)
            self._session = onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
        except Exception as error:  # Both libraries raise the bare class.
            raise ModelError(f"The embedding model {quote(name)} cannot be loaded: {error}") from error
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_TOKENS)
        self._inputs = [node.name for node in self._session.get_inputs()]

    def __call__(self, texts: list[str]) -> list[Array]:
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        # Texts of like length go together, so that little of a batch is padding.
        order = sorted(range(len(texts)), key=lambda place: -len(tokens[place]))
        found: dict[int, Array] = {}
        while len(found) < len(order):
            batch = order[len(found) :][: _BATCH_TOKENS // len(tokens[order[len(found)]])]
            found.update(zip(batch, self._pooled([tokens[place] for place in batch]), strict=True))
        return [found[place] for place in range(len(texts))]

    def _pooled(self, tokens: list[list[int]]) -> Array:
        mask = np.arange(len(tokens[0])) < np.array([[len(ids)] for ids in tokens])
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(tokens)
        inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
        hidden = self._session.run(None, {name: inputs[name] for name in self._inputs})[0]
        return np.asarray(hidden if hidden.ndim == 2 else (hidden * mask[..., None]).sum(axis=1))


def _model_files(name: str) -> tuple[str, str]:
    """The paths of a model's weights and its tokenizer, fetched if need be."""
    if (folder := Path(name).expanduser()).is_dir():
        weights = folder / "model.onnx"
        return str(weights if weights.exists() else folder / "onnx" / "model.onnx"), str(folder / "tokenizer.json")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def fetched(file: str) -> str:
        # The cache comes first, so that a model once fetched works offline and without delay.
        cached = try_to_load_from_cache(name, file)
        return cached if isinstance(cached, str) else hf_hub_download(name, file)

    try:
        model = fetched("onnx/model.onnx")
        for file in _external_files(model):
            fetched(f"onnx/{file}")
        return model, fetched("tokenizer.json")
    except Exception as error:  # The hub's errors share no base class with those of its HTTP client.
        raise ModelError(
            f"The embedding model {quote(name)} is not a folder, and cannot be fetched: {error}".splitlines()[0]
        ) from error


def _external_files(model: str) -> set[str]:
    """The files beside an ONNX model in which it keeps its weights, as one of more than 2 GB has to."""
    with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        spans = [(found.end(), found[1][0]) for found in _EXTERNAL_LOCATION.finditer(content)]
        names = {content[start : start + length].decode() for start, length in spans}
    # ONNX Runtime refuses a file outside the model's folder, so none is fetched.
    return {name.removeprefix("./") for name in names if ".." not in name.split("/") and not name.startswith("/")}
