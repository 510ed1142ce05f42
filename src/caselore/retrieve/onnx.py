"""A sentence embedding model in ONNX form, run on the CPU. It needs the `embeddings` extra."""

import os
from pathlib import Path

import numpy as np

from caselore.cases.errors import InputError, needs_extra, shown
from caselore.retrieve.arrays import Array

DEFAULT = "Xenova/all-MiniLM-L6-v2"
_TOKENS, _BATCH_TOKENS = 256, 2048


class OnnxModel:
    """Mean-pooled token vectors. `name` is "default", a repository on the Hugging Face hub, or a folder."""

    def __init__(self, name: str) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            import onnxruntime
            from tokenizers import Tokenizer

            weights, vocabulary = _files(DEFAULT if name == "default" else name)
        except ImportError as error:
            raise InputError(needs_extra("An embedding model", "embeddings")) from error
        try:
            self._tokenizer = Tokenizer.from_file(vocabulary)
            self._session = onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
        except Exception as error:  # Both libraries raise the bare class.
            raise InputError(f"The embedding model {shown(name)} cannot be loaded: {error}") from error
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_TOKENS)
        self._inputs = [each.name for each in self._session.get_inputs()]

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
        mask = np.arange(len(tokens[0])) < np.array([[len(each)] for each in tokens])
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(tokens)
        given = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
        hidden = self._session.run(None, {name: given[name] for name in self._inputs})[0]
        return np.asarray(hidden if hidden.ndim == 2 else (hidden * mask[..., None]).sum(axis=1))


def _files(name: str) -> tuple[str, str]:
    if (folder := Path(name).expanduser()).is_dir():
        weights = folder / "model.onnx"
        return str(weights if weights.exists() else folder / "onnx" / "model.onnx"), str(folder / "tokenizer.json")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def fetched(file: str) -> str:
        # The cache comes first, so that a model once fetched works offline and without delay.
        cached = try_to_load_from_cache(name, file)
        return cached if isinstance(cached, str) else hf_hub_download(name, file)

    try:
        return fetched("onnx/model.onnx"), fetched("tokenizer.json")
    except Exception as error:  # The hub's errors share no base class with those of its HTTP client.
        raise InputError(
            f"The embedding model {shown(name)} is not a folder, and cannot be fetched: {error}".splitlines()[0]
        ) from error
