"""Numbers coarsened to a byte each, so that a bound on a whole column is one look-up a row."""

import numpy as np

from caselore.retrieve.arrays import Array, Growing, Saved

_COUNT = 256


class Buckets(Saved):
    """Ranges that hold about equally many numbers. `lows` and `highs` are NaN for an empty one, and for the missing."""

    def __init__(self) -> None:
        self.codes, self.edges, self.drawn_at = Growing(np.uint8), Growing(np.float64), Growing(np.int64)
        self.lows, self.highs = Growing(np.float64), Growing(np.float64)

    def follow(self, numbers: Array) -> None:
        """Take in those of `numbers` that are new."""
        if len(numbers) == len(self.codes.data):
            return
        # Dates keep rising, and would all end up in the last range.
        if len(numbers) > 1.25 * self.drawn_at.data.sum():
            self._draw(numbers)
        new = numbers[len(self.codes.data) :]
        codes = np.searchsorted(self.edges.data, new, side="right")
        np.fmin.at(self.lows.data, codes, new)
        np.fmax.at(self.highs.data, codes, new)
        self.codes.extend(codes)

    def _draw(self, numbers: Array) -> None:
        sample = numbers[:: 1 + len(numbers) // 20_000]
        sample = np.sort(sample[~np.isnan(sample)])
        # NaN sorts after infinity, which gives the missing a range of their own.
        self.edges.replace(np.append(sample[:: 1 + len(sample) // (_COUNT - 2)], np.inf))
        self.drawn_at.replace(np.array([len(numbers)], np.int64))
        self.codes.replace(np.empty(0, np.uint8))
        for extreme in (self.lows, self.highs):
            extreme.replace(np.full(_COUNT, np.nan))

    def spread(self, table: Array) -> Array:
        """For each row, its range's byte of `table`."""
        # Several times as fast as `take`, which first widens each code to eight bytes.
        return np.frombuffer(bytearray(self.codes.data.data).translate(table.data), np.uint8)
