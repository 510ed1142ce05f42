"""Which cases need a maintainer's attention."""

from typing import Any

Signal = Usage = Cited = Any
