"""Running coroutines from sync code, whether or not the caller is inside an event loop."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
_starting = threading.Lock()


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One that lasts, since drivers tie their connections to a loop. A forked child needs its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="caselore-memories", daemon=True).start()
    return loop


def run(work: Coroutine[Any, Any, T], timeout: float) -> T:
    with _starting:
        loop = _loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result(timeout)
    except TimeoutError as error:
        raise TimeoutError(str(error) or f"no answer in {timeout:g} seconds") from error
    finally:
        future.cancel()
