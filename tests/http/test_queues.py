"""When a tenant's second request may run beside its first. The clocks are the test's own."""

import asyncio

import pytest

pytest.importorskip("starlette", reason="needs the server extra")

from caselore.http import queues


class Clock:
    def __init__(self):
        self.now, self.processor = 1000.0, 0.0

    def monotonic(self):
        return self.now

    def process_time(self):
        return self.processor

    async def advance(self, seconds, *, busy):
        self.now += seconds
        self.processor += seconds * busy
        # Later than the sample that is under way, whose timer the event loop therefore fires first.
        await asyncio.sleep(2 * queues._SAMPLE_SECONDS)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(queues, "time", clock := Clock())
    return clock


def shared_server():
    server = queues.Queues()
    server.is_shared = True
    server.leave(server.enter("read", "other", "jobs"))
    return server


def three_reads(server):
    return [server.enter("read", "busy", "jobs") for _ in range(3)]


def started(tickets):
    return [ticket.started.done() for ticket in tickets]


def test_a_tenant_that_keeps_the_process_busy_runs_one_read_at_a_time(clock):
    async def check():
        tickets = three_reads(server := shared_server())
        await clock.advance(0.1, busy=True)
        assert started(tickets) == [True, False, False]
        assert started([server.enter("read", "other", "jobs"), server.enter("write", "busy", "jobs")]) == [True, True]
        server.leave(tickets[0])
        assert started(tickets) == [True, True, False]

    asyncio.run(check())


@pytest.mark.parametrize(("seconds", "busy"), [(0.1, False), (3, True)], ids=["waiting", "very long"])
def test_a_read_that_only_waits_or_takes_very_long_does_not_hold_back_the_next(clock, seconds, busy):
    async def check():
        tickets = three_reads(shared_server())
        await clock.advance(seconds, busy=busy)
        assert started(tickets) == [True, True, False]

    asyncio.run(check())


def test_nothing_is_held_back_for_tenants_that_have_gone_quiet(clock):
    async def check():
        server = shared_server()
        await clock.advance(60, busy=True)
        assert started(three_reads(server)) == [True, True, False]

    asyncio.run(check())
