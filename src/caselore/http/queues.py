"""A queue for each tenant and kind of request, and the rules by which they share a server's threads."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Literal, NamedTuple

from caselore.http import errors
from caselore.operations import Lane

# The console reads whole casebooks for some pages. That has a lane of its own, so a search waits for no evaluation.
AnyLane = Lane | Literal["report"]


class _Shares(NamedTuple):
    """How many of a lane's requests may run at once.

    Attributes:
        server: In all.
        only_tenant: Of one tenant, while the server has seen no other.
        tenant: Of one tenant among several. While the process is busy, `_Throttle` allows fewer.
        casebook: For one casebook, so that those waiting for its lock leave threads for the tenant's others.
    """

    server: int
    only_tenant: int
    tenant: int
    casebook: int


# Apart, so that reads never queue behind writers that wait for a lock, nor either behind an evaluation.
_SHARES: dict[AnyLane, _Shares] = {
    "read": _Shares(server=32, only_tenant=8, tenant=2, casebook=8),
    "write": _Shares(server=16, only_tenant=8, tenant=4, casebook=2),
    "slow": _Shares(server=4, only_tenant=2, tenant=1, casebook=1),
    "report": _Shares(server=4, only_tenant=2, tenant=1, casebook=2),
}
THREADS = sum(shares.server for shares in _SHARES.values())
# How many requests may be waiting or under way: a casebook's writes or slow requests, and a tenant's in any lane.
_MAX_PER_CASEBOOK, _MAX_PER_TENANT = 200, 2_000
# A tenant counts as active for this long after its last request.
_ACTIVE_SECONDS = 10.0
# How long a sample of the processor's use takes, and the share of one core from which the process counts as busy.
_SAMPLE_SECONDS, _BUSY_SHARE = 0.05, 0.6
# A request that has run this long no longer holds back its tenant's next.
_PATIENCE_SECONDS = 2.0


class Ticket(NamedTuple):
    """A request's place in a queue. `started` is done when it may run."""

    lane: AnyLane
    tenant: str
    casebook: str
    started: asyncio.Future[None]


class _Queue:
    """One tenant's requests in one lane. The counts are by casebook."""

    def __init__(self) -> None:
        self.waiting: deque[Ticket] = deque()
        self.running: Counter[str] = Counter()
        self.admitted: Counter[str] = Counter()
        self.last_start = 0.0


class Queues:
    """Starts waiting requests within their shares, taking the tenants in rotation. Use it on the event loop only.

    Attributes:
        is_shared: Whether the server has seen more than one tenant.
    """

    def __init__(self) -> None:
        self.is_shared = False
        # In each lane, the tenant whose turn is next comes first.
        self._queues: dict[AnyLane, dict[str, _Queue]] = {lane: {} for lane in _SHARES}
        self._running: Counter[AnyLane] = Counter()
        self._throttle = _Throttle(self._start_in_every_lane)

    def enter(self, lane: AnyLane, tenant: str, casebook: str) -> Ticket:
        """Queue a request. Its ticket must be passed to `leave`, whatever happens.

        Raises:
            RefusedError: Too many requests are waiting.
        """
        queue = self._queues[lane].setdefault(tenant, _Queue())
        if lane != "read" and queue.admitted[casebook] >= _MAX_PER_CASEBOOK:
            raise errors.RefusedError(503, "Too many requests are waiting for this casebook. Try again.")
        if queue.admitted.total() >= _MAX_PER_TENANT:
            raise errors.RefusedError(503, "Too many requests are waiting for this tenant. Try again.")
        ticket = Ticket(lane, tenant, casebook, asyncio.get_running_loop().create_future())
        queue.admitted[casebook] += 1
        queue.waiting.append(ticket)
        self._throttle.note_request(tenant)
        self._start_next(lane, tenant)
        return ticket

    def leave(self, ticket: Ticket) -> None:
        """Remove a request that has finished, or that nobody waits for any more."""
        lane, tenant, casebook, started = ticket
        queue = self._queues[lane][tenant]
        # Subtracting a Counter also removes the counts that reach zero.
        queue.admitted -= Counter([casebook])
        if not queue.admitted:
            del self._queues[lane][tenant]
        if not started.done():
            queue.waiting.remove(ticket)
            return
        queue.running -= Counter([casebook])
        self._running[lane] -= 1
        self._start_in(lane)

    def _start_in_every_lane(self) -> None:
        for lane in _SHARES:
            self._start_in(lane)

    def _start_in(self, lane: AnyLane) -> None:
        for tenant in list(self._queues[lane]):
            self._start_next(lane, tenant)

    def _start_next(self, lane: AnyLane, tenant: str) -> None:
        """Start a tenant's next request, if it has one and may run one more."""
        shares, queues = _SHARES[lane], self._queues[lane]
        queue, tenant_share = queues[tenant], shares.tenant if self.is_shared else shares.only_tenant
        if self._running[lane] >= shares.server or queue.running.total() >= tenant_share:
            return
        ticket = next((ticket for ticket in queue.waiting if queue.running[ticket.casebook] < shares.casebook), None)
        if ticket is None or (queue.running and not self._throttle.allows_another(tenant, queue.last_start)):
            return
        queue.waiting.remove(ticket)
        queue.running[ticket.casebook] += 1
        queue.last_start = time.monotonic()
        self._running[lane] += 1
        # To the back of the rotation.
        queues[tenant] = queues.pop(tenant)
        ticket.started.set_result(None)


class _Throttle:
    """Keeps a tenant to one thread in a lane while a second would only take time from other tenants.

    Python runs one thread at a time, and divides its time among threads, not tenants. A second thread helps a tenant
    only while the first waits, for a lock or a database, and then the process is not busy.

    Args:
        retry: Starts the requests that may now run. It is called shortly after any was held back.
    """

    def __init__(self, retry: Callable[[], None]) -> None:
        self._retry = retry
        # The latest tenant to make a request and when, and when any other tenant last made one.
        self._latest_tenant, self._latest_at, self._other_at = "", -math.inf, -math.inf
        # Until when the last sample says that the process has time to spare.
        self._idle_until = -math.inf
        self._is_sampling = False

    def note_request(self, tenant: str) -> None:
        if tenant != self._latest_tenant:
            self._latest_tenant, self._other_at = tenant, self._latest_at
        self._latest_at = time.monotonic()

    def allows_another(self, tenant: str, last_start: float) -> bool:
        """Whether a tenant may start a request beside those that it has running, the latest since `last_start`."""
        now = time.monotonic()
        others_at = self._other_at if tenant == self._latest_tenant else self._latest_at
        if now - others_at > _ACTIVE_SECONDS or now - last_start > _PATIENCE_SECONDS:
            return True
        if not self._is_sampling:
            self._is_sampling = True
            asyncio.get_running_loop().call_later(_SAMPLE_SECONDS, self._end_sample, now, time.process_time())
        return now < self._idle_until

    def _end_sample(self, start: float, processor_seconds: float) -> None:
        now, self._is_sampling = time.monotonic(), False
        is_busy = time.process_time() - processor_seconds >= _BUSY_SHARE * (now - start)
        self._idle_until = now if is_busy else now + 2 * _SAMPLE_SECONDS
        self._retry()
