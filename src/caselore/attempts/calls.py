"""Store calls that the caller can stop waiting for."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from caselore.cases.errors import StoreError

MOST_OVERDUE = 32


class Call(threading.Thread):
    """`work`, which must not raise, on a thread of its own. Calls in one `lane` wait for the same thing.

    Not a pool: a stuck store would hold up the calls queued behind it, and then the interpreter's exit.
    """

    def __init__(self, work: Callable[[], None], lane: object, timeout: float) -> None:
        super().__init__(name="caselore-attempt", daemon=True)
        self._work, self._lane, self._timeout = work, lane, timeout
        self._variables = contextvars.copy_context()
        self._deadline = time.monotonic() + timeout
        self._done: Future[None] = Future()
        self._done.set_running_or_notify_cancel()

    def begin(self) -> None:
        now = time.monotonic()
        calls = (each for each in threading.enumerate() if isinstance(each, Call))
        if sum(each._lane == self._lane and each._deadline < now for each in calls) >= MOST_OVERDUE:
            raise StoreError(f"{MOST_OVERDUE} earlier calls are still waiting for the store, so this one was not made.")
        self.start()

    def run(self) -> None:
        try:
            self._variables.run(self._work)
        finally:
            self._done.set_result(None)

    def wait(self) -> None:
        self.begin()
        try:
            self._done.result(self._timeout)
        except TimeoutError:
            raise self._late() from None

    async def wait_async(self) -> None:
        self.begin()
        try:
            await asyncio.wait_for(asyncio.wrap_future(self._done), self._timeout)
        except TimeoutError:
            # A busy event loop can notice the deadline before the answer.
            if not self._done.done():
                raise self._late() from None

    def _late(self) -> StoreError:
        return StoreError(f"No answer in {self._timeout:g} s. If the store is only slow, raise the attempt's timeout.")
