"""How `confidence` and `usefulness` follow their logs."""

import math
from collections.abc import Iterable


def moving_average(observed: Iterable[float], prior: float, learning_rate: float) -> float:
    """An exponential moving average: move from `prior` toward each observation in turn.

    >>> round(moving_average([1, 0], 0.5, 0.2), 2)
    0.48
    """
    value = prior
    for observation in observed:
        value += learning_rate * (observation - value)
    return value


def effective_window(learning_rate: float) -> int:
    """How many of the latest observations decide `moving_average`; earlier ones are lost in rounding."""
    if learning_rate < 1e-9 or learning_rate == 1:
        return 1 if learning_rate in (0, 1) else 2**40
    return math.ceil(math.log(1e-17) / math.log1p(-learning_rate))
