"""Lets objects that hold locks, threads or connections survive `os.fork`."""

import os
import threading
from typing import Protocol
from weakref import WeakSet


class Forkable(Protocol):
    def before_fork(self) -> None: ...

    def after_fork(self, child: bool) -> None: ...


_watched: WeakSet[Forkable] = WeakSet()
_paused: list[Forkable] = []
watch = _watched.add


class Locking:
    """Has a `_lock`, which a child gets anew, since the thread that held it does not follow the fork."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        watch(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, child: bool) -> None:
        if child:
            self._lock = threading.Lock()


def _pause() -> None:
    for watched in list(_watched):
        watched.before_fork()
        _paused.append(watched)


def _resume(child: bool) -> None:
    while _paused:
        _paused.pop().after_fork(child)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=lambda: _resume(False), after_in_child=lambda: _resume(True))
