"""Finding the ids that occur more than once among any number of them, in little memory."""

from array import array
from tempfile import SpooledTemporaryFile

import numpy as np

from caselore.cases.errors import StoreError

_BLOCK_BYTES = 1 << 20
_MOST_PASSES = 64


def no_room(error: OSError) -> StoreError:
    return StoreError(f"The records do not fit in the temporary folder: {error}. Nothing was written.")


class Repeats:
    """The hashes of the ids met so far, which spill to a temporary file. Different ids may share one."""

    def __init__(self) -> None:
        self._spool = SpooledTemporaryFile(max_size=_BLOCK_BYTES)  # noqa: SIM115
        self._waiting = array("q")

    def add(self, id: str) -> None:
        self._waiting.append(hash(id))
        if len(self._waiting) == 4096:
            self._flush()

    def _flush(self) -> None:
        try:
            self._spool.write(self._waiting)
        except OSError as error:
            raise no_room(error) from error
        del self._waiting[:]

    def hashes(self) -> set[int]:
        """Those that were added twice or more. Each pass sorts only a share of them."""
        self._flush()
        size, repeated = self._spool.tell(), set[int]()
        passes = min(-(-size // _BLOCK_BYTES), _MOST_PASSES) if size > 8 else 0
        for share in range(passes):
            self._spool.seek(0)
            blocks = (np.frombuffer(self._spool.read(_BLOCK_BYTES), np.int64) for _ in range(0, size, _BLOCK_BYTES))
            found = np.sort(np.concatenate([block[block % passes == share] for block in blocks]))
            repeated.update(found[1:][found[1:] == found[:-1]].tolist())
        return repeated

    def close(self) -> None:
        self._spool.close()
