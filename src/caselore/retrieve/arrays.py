"""Append-only containers that can be saved as plain arrays."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
T = TypeVar("T")


class Saved:
    """Saved and restored through those of its attributes that are `Saved` too."""

    def arrays(self, path: str = "") -> Iterator[tuple[str, Array]]:
        for name, part in vars(self).items():
            if isinstance(part, Saved):
                yield from part.arrays(f"{path}/{name}")

    def restore(self, arrays: dict[str, Array], path: str = "") -> None:
        for name, part in vars(self).items():
            if isinstance(part, Saved):
                part.restore(arrays, f"{path}/{name}")


class Growing(Saved):
    """An array with room to grow. `data` is the part in use."""

    def __init__(self, dtype: Any) -> None:
        self.replace(np.empty(0, dtype))

    def replace(self, data: Array) -> None:
        self.data = self._room = data

    def extend(self, items: Any) -> None:
        start, end = len(self.data), len(self.data) + len(items)
        if end > len(self._room):
            self._room = np.empty(end + end // 4 + 16, self.data.dtype)
            self._room[:start] = self.data
        self._room[start:end] = items
        self.data = self._room[:end]

    def pad(self, length: int, fill: Any) -> None:
        if length > len(self.data):
            self.extend(np.full(length - len(self.data), fill, self.data.dtype))

    def arrays(self, path: str = "") -> Iterator[tuple[str, Array]]:
        yield path, self.data

    def restore(self, arrays: dict[str, Array], path: str = "") -> None:
        self.replace(arrays.pop(path))


class _Codes(dict[str, int]):
    def __init__(self, tokens: list[str]) -> None:
        super().__init__(zip(tokens, range(len(tokens)), strict=True))
        self.tokens = tokens

    def __missing__(self, token: str) -> int:
        code = self[token] = len(self.tokens)
        self.tokens.append(token)
        return code


class Vocabulary(Saved):
    """Numbers tokens in order of arrival. A restored one is unpacked only when it is first used."""

    def __init__(self) -> None:
        self._packed: Array | None = None
        self._unpacked = _Codes([])

    @property
    def _codes(self) -> _Codes:
        if self._packed is not None:
            self._unpacked, self._packed = _Codes(msgspec.msgpack.decode(self._packed.data)), None
        return self._unpacked

    @property
    def tokens(self) -> list[str]:
        return self._codes.tokens

    def add(self, tokens: Iterable[str]) -> list[int]:
        return list(map(self._codes.__getitem__, tokens))

    def code(self, token: str) -> int | None:
        return self._codes.get(token)

    def arrays(self, path: str = "") -> Iterator[tuple[str, Array]]:
        yield (
            path,
            np.frombuffer(msgspec.msgpack.encode(self.tokens), np.uint8) if self._packed is None else self._packed,
        )

    def restore(self, arrays: dict[str, Array], path: str = "") -> None:
        self._packed = arrays.pop(path)


class Strings(Saved):
    """A list of texts, packed end to end."""

    def __init__(self) -> None:
        self.bytes, self.ends = Growing(np.uint8), Growing(np.int64)
        self.ends.extend([0])

    def extend(self, texts: Sequence[str]) -> None:
        encoded = [text.encode() for text in texts]
        self.ends.extend(len(self.bytes.data) + np.cumsum([len(each) for each in encoded], dtype=np.int64))
        self.bytes.extend(np.frombuffer(b"".join(encoded), np.uint8))

    def get(self, rows: Array) -> list[str]:
        packed, ends = self.bytes.data.data, self.ends.data
        return [
            str(packed[start:end], "utf-8")
            for start, end in zip(ends[rows].tolist(), ends[rows + 1].tolist(), strict=True)
        ]

    def lowest(self, rows: Array, count: int) -> Array:
        """The places of the `count` of `rows` whose texts sort first, found a byte at a time without unpacking."""
        taken, places, at, ends = [], np.arange(len(rows)), self.ends.data[rows], self.ends.data[rows + 1]
        while len(places) > count and (inside := at < ends).any():
            byte = self.bytes.data.take(at, mode="clip") * inside
            cut = np.searchsorted(np.cumsum(np.bincount(byte)), count)
            taken.append(places[byte < cut])
            tied = (byte == cut).nonzero()[0]
            places, at, ends, count = places[tied], at[tied] + 1, ends[tied], count - len(taken[-1])
        return np.concatenate([*taken, places[:count]])


class Recent(OrderedDict[Hashable, Any]):
    """A cache of the most recently used few."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size

    def made(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self:
            self[key] = make()
            if len(self) > self._size:
                self.popitem(last=False)
        self.move_to_end(key)
        found: T = self[key]
        return found
