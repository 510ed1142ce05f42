"""The containers that an index is made of. They only grow, and can be saved as plain arrays."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
T = TypeVar("T")
# The size of a long container is estimated from this many of its items.
_SIZE_SAMPLE = 300


def ranges(starts: Array, lengths: Array) -> Array:
    """The ranges of whole numbers with these starts and lengths, end to end."""
    return np.asarray(np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths))


class Persistent:
    """Saved and restored through those of its attributes that are `Saved` too."""

    def arrays(self, path: str = "") -> Iterator[tuple[str, Array]]:
        for name, part in vars(self).items():
            if isinstance(part, Persistent):
                yield from part.arrays(f"{path}/{name}")

    def restore(self, arrays: dict[str, Array], path: str = "") -> None:
        for name, part in vars(self).items():
            if isinstance(part, Persistent):
                part.restore(arrays, f"{path}/{name}")


class GrowableArray(Persistent):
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


class Vocabulary(Persistent):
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

    def codes(self, tokens: Collection[str]) -> Array:
        """Each token's code. Those that are unknown get the next free one, which nothing has."""
        return np.fromiter(map(self._codes.get, tokens, repeat(len(self.tokens))), np.int64, len(tokens))

    def arrays(self, path: str = "") -> Iterator[tuple[str, Array]]:
        yield (
            path,
            np.frombuffer(msgspec.msgpack.encode(self.tokens), np.uint8) if self._packed is None else self._packed,
        )

    def restore(self, arrays: dict[str, Array], path: str = "") -> None:
        self._packed = arrays.pop(path)


class Strings(Persistent):
    """A list of texts, packed end to end."""

    def __init__(self) -> None:
        self.bytes, self.ends = GrowableArray(np.uint8), GrowableArray(np.int64)
        self.ends.extend([0])

    def extend(self, texts: Sequence[str]) -> None:
        encoded = [text.encode() for text in texts]
        self.ends.extend(len(self.bytes.data) + np.cumsum([len(text) for text in encoded], dtype=np.int64))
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


class LruCache(OrderedDict[Hashable, Any]):
    """A cache of the `size` most recently used values."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size

    def get_or_make(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self:
            self[key] = make()
            if len(self) > self._size:
                self.popitem(last=False)
        self.move_to_end(key)
        found: T = self[key]
        return found


class Postings(Persistent):
    """For each code, the rows that have it, in order, and optionally a value for each.

    New entries wait in an unsorted tail, which is merged in once scanning it would cost too much.
    """

    def __init__(self, dtype: Any = None) -> None:
        self._valued = dtype is not None
        self.starts, self.rows, self.values = (
            GrowableArray(np.int64),
            GrowableArray(np.int32),
            GrowableArray(dtype or np.uint8),
        )
        self.starts.extend([0])
        self.new_codes, self.new_rows, self.new_values = (
            GrowableArray(np.int32),
            GrowableArray(np.int32),
            GrowableArray(dtype or np.uint8),
        )

    def add(self, codes: Any, rows: Any, values: Any = ()) -> None:
        self.new_codes.extend(codes)
        self.new_rows.extend(rows)
        self.new_values.extend(values)
        if len(self.new_rows.data) > max(1 << 20, len(self.rows.data) // 2):
            self._merge()

    def _merge(self) -> None:
        codes, starts = self.new_codes.data, self.starts.data
        if not len(codes):
            return
        order: Array | slice = slice(None)
        if (codes[1:] < codes[:-1]).any():
            order = np.argsort(codes.astype(np.uint16) if codes.max() < 1 << 16 else codes, kind="stable")
        places = starts.take(codes[order] + 1, mode="clip") if len(self.rows.data) else None
        for merged, tail in [(self.rows, self.new_rows), (self.values, self.new_values)][: 1 + self._valued]:
            merged.replace(
                tail.data[order].copy() if places is None else np.insert(merged.data, places, tail.data[order])
            )
        counts = np.bincount(codes, minlength=len(starts) - 1)
        counts[: len(starts) - 1] += np.diff(starts)
        self.starts.replace(np.concatenate([[0], np.cumsum(counts)]))
        for tail in (self.new_codes, self.new_rows, self.new_values):
            tail.replace(tail.data[:0].copy())

    def _merge_if_long(self) -> None:
        if len(self.new_rows.data) > 2048 + len(self.rows.data) // 256:
            self._merge()

    def of(self, code: int | None) -> tuple[Array, Array]:
        """The rows that have `code`, and their values."""
        self._merge_if_long()
        if code is None:
            return self.rows.data[:0], self.values.data[:0]
        starts = self.starts.data
        span = slice(starts[code], starts[code + 1]) if code + 1 < len(starts) else slice(0)
        rows, values = self.rows.data[span], self.values.data[span]
        if len(self.new_codes.data) and len(new := (self.new_codes.data == code).nonzero()[0]):
            rows = np.concatenate([rows, self.new_rows.data[new]])
            values = np.concatenate([values, self.new_values.data[new]]) if self._valued else values
        return rows, values

    def of_each(self, codes: Array, *, in_order: bool = False) -> tuple[Array, Array, Array]:
        """The entries of several distinct codes: for each, its code's place in `codes`, its row and its value.

        The newest entries come last, unless they are wanted `in_order` of their codes' places.
        """
        self._merge_if_long()
        starts, ends = self.starts.data.take(codes, mode="clip"), self.starts.data.take(codes + 1, mode="clip")
        counts = ends - starts
        owners, places = np.arange(len(codes)).repeat(counts), ranges(starts, counts)
        rows, values = self.rows.data[places], self.values.data[places if self._valued else slice(0)]
        if len(self.new_codes.data) and len(codes):
            order = np.argsort(codes)
            nearest = order.take(np.searchsorted(codes[order], self.new_codes.data), mode="clip")
            new = (codes[nearest] == self.new_codes.data).nonzero()[0]
            owners, rows = np.concatenate([owners, nearest[new]]), np.concatenate([rows, self.new_rows.data[new]])
            values = np.concatenate([values, self.new_values.data[new]]) if self._valued else values
            if in_order and len(new):
                order = np.argsort(owners, kind="stable")
                return owners[order], rows[order], values[order] if self._valued else values
        return owners, rows, values

    def everything(self) -> tuple[Array, Array]:
        """The code and the row of every entry."""
        codes = np.repeat(np.arange(len(self.starts.data) - 1), np.diff(self.starts.data))
        return np.concatenate([codes, self.new_codes.data]), np.concatenate([self.rows.data, self.new_rows.data])

    def arrays(self, path: str = "") -> Iterator[tuple[str, Array]]:
        self._merge_if_long()
        return super().arrays(path)


def estimate_bytes(root: object) -> int:
    """About how much memory an index takes, with its caches: all the arrays and containers that its objects hold."""
    seen: set[int] = set()

    def size(item: Any) -> float:
        if id(item) in seen:
            return 0
        seen.add(id(item))
        own = sys.getsizeof(item)
        if isinstance(item, np.ndarray):
            # A slice keeps the whole array alive.
            return own if item.base is None else own + size(item.base)
        if isinstance(item, dict):
            return own + of_items(item.keys(), len(item)) + of_items(item.values(), len(item))
        if isinstance(item, list | tuple | set | frozenset):
            return own + of_items(item, len(item))
        if type(item).__module__.startswith("caselore."):
            slots = [getattr(item, name, None) for name in getattr(item, "__slots__", ())]
            return own + size(getattr(item, "__dict__", None)) + sum(map(size, slots))
        return own

    def of_items(items: Iterable[Any], count: int) -> float:
        sample = list(islice(items, _SIZE_SAMPLE))
        return sum(map(size, sample)) * count / len(sample) if sample else 0

    return int(size(root))
