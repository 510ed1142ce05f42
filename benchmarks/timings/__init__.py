"""The sections of speed.py, and how they time a call."""

import time
from statistics import median


def timed(call, *arguments):
    """What the call gave, and the seconds it took."""
    start = time.perf_counter()
    return call(*arguments), time.perf_counter() - start


def in_turn(calls, arguments):
    """Each call's median seconds. They take turns, so that a busy machine slows all alike."""
    seconds = [[timed(call, argument)[1] for call in calls] for argument in arguments]
    return [median(column) for column in zip(*seconds, strict=True)]


def ms(seconds):
    return f"{seconds * 1e3:,.{0 if seconds >= 0.1 else 2}f} ms"
