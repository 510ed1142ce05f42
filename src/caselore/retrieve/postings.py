"""Inverted lists that take one more entry cheaply."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from caselore.retrieve.arrays import Array, Growing, Saved


class Postings(Saved):
    """For each code, the rows that have it, in order, and optionally a value for each.

    New entries wait in an unsorted tail, which is merged in once scanning it would cost too much.
    """

    def __init__(self, dtype: Any = None) -> None:
        self._valued = dtype is not None
        self.starts, self.rows, self.values = Growing(np.int64), Growing(np.int32), Growing(dtype or np.uint8)
        self.starts.extend([0])
        self.new_codes, self.new_rows, self.new_values = (
            Growing(np.int32),
            Growing(np.int32),
            Growing(dtype or np.uint8),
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
        order = np.argsort(codes.astype(np.uint16) if codes.max() < 1 << 16 else codes, kind="stable")
        places = starts.take(codes[order] + 1, mode="clip")
        self.rows.replace(np.insert(self.rows.data, places, self.new_rows.data[order]))
        if self._valued:
            self.values.replace(np.insert(self.values.data, places, self.new_values.data[order]))
        counts = np.bincount(codes, minlength=len(starts) - 1)
        counts[: len(starts) - 1] += np.diff(starts)
        self.starts.replace(np.concatenate([[0], np.cumsum(counts)]))
        for tail in (self.new_codes, self.new_rows, self.new_values):
            tail.replace(tail.data[:0].copy())

    def _tidy(self) -> None:
        if len(self.new_rows.data) > 2048 + len(self.rows.data) // 256:
            self._merge()

    def of(self, code: int | None) -> tuple[Array, Array]:
        """The rows that have `code`, and their values."""
        self._tidy()
        if code is None:
            return self.rows.data[:0], self.values.data[:0]
        starts = self.starts.data
        span = slice(starts[code], starts[code + 1]) if code + 1 < len(starts) else slice(0)
        rows, values = self.rows.data[span], self.values.data[span]
        if len(self.new_codes.data) and len(new := (self.new_codes.data == code).nonzero()[0]):
            rows = np.concatenate([rows, self.new_rows.data[new]])
            values = np.concatenate([values, self.new_values.data[new]]) if self._valued else values
        return rows, values

    def of_each(self, codes: Array) -> tuple[Array, Array, Array]:
        """The entries of several distinct codes: for each, its code's place in `codes`, its row and its value."""
        self._tidy()
        starts, ends = self.starts.data.take(codes, mode="clip"), self.starts.data.take(codes + 1, mode="clip")
        counts = ends - starts
        owners = np.repeat(np.arange(len(codes)), counts)
        places = np.arange(len(owners)) + (starts - np.cumsum(counts) + counts)[owners]
        rows, values = self.rows.data[places], self.values.data[places if self._valued else slice(0)]
        if len(self.new_codes.data) and len(codes):
            order = np.argsort(codes)
            nearest = order.take(np.searchsorted(codes[order], self.new_codes.data), mode="clip")
            new = (codes[nearest] == self.new_codes.data).nonzero()[0]
            owners, rows = np.concatenate([owners, nearest[new]]), np.concatenate([rows, self.new_rows.data[new]])
            values = np.concatenate([values, self.new_values.data[new]]) if self._valued else values
        return owners, rows, values

    def everything(self) -> tuple[Array, Array]:
        """The code and the row of every entry."""
        codes = np.repeat(np.arange(len(self.starts.data) - 1), np.diff(self.starts.data))
        return np.concatenate([codes, self.new_codes.data]), np.concatenate([self.rows.data, self.new_rows.data])

    def arrays(self, path: str = "") -> Iterator[tuple[str, Array]]:
        self._tidy()
        return super().arrays(path)
