import logging
import socket
import threading
import traceback
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import caselore
from caselore import InputError, StoreError

LOSE_THE_ANSWER = "lose the answer"


@pytest.fixture
def proxy(server):
    """A proxy before the server, under /lore. It meets its next requests as `faults` lists, and keeps each's path."""

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            listener.paths.append(self.path)
            fault = listener.faults.pop(0) if listener.faults else None
            if isinstance(fault, tuple):
                return self.answer(*fault)
            with closing(HTTPConnection(server.url.removeprefix("http://"))) as upstream:
                upstream.request(self.command, self.path.removeprefix("/lore"), body, dict(self.headers))
                response = upstream.getresponse()
                content = response.read()
            return None if fault else self.answer(response.status, dict(response.headers), content)

        def answer(self, status, headers, content=b""):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

        do_GET = do_POST = do_PUT = do_DELETE = handle_any

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.faults, listener.paths = [], []
        listener.url = f"http://127.0.0.1:{listener.server_port}/lore/"
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        yield listener
        listener.shutdown()


@pytest.fixture
def token(server):
    return server.token()


@pytest.fixture
def remote(proxy, token):
    with caselore.open(proxy.url, token=token, timeout=20) as lore:
        lore.casebook("jobs").retain({"id": "a", "problem": "Leak"})
        yield lore


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr("caselore.client.transport.time.sleep", (pauses := []).append)
    return pauses


def test_a_write_whose_answer_was_lost_is_stored_once(proxy, remote):
    book = remote.casebook("jobs")
    for write in (
        lambda: book.record_outcome("a", True),
        lambda: book.record_outcome("a", True),
        lambda: book.record_feedback("a", True),
        lambda: book.retain({"problem": "Drip"}, [{"success": False}]),
        lambda: book.retain({"id": "gone", "problem": "Drip"}),
        lambda: book.erase("gone"),
    ):
        proxy.faults += [LOSE_THE_ANSWER] * 2
        write()
        assert proxy.faults == []
    assert [(entry.outcome_count, entry.feedback_count) for entry in book.scan()] == [(2, 1), (1, 0)]
    proxy.faults.append(LOSE_THE_ANSWER)
    remote.drop("jobs")
    assert remote.casebooks() == []


def test_a_retried_late_verdict_still_completes_its_attempt(proxy, remote):
    book = remote.casebook("jobs")
    with book.attempt("Drip", agent="acme") as attempt:
        attempt.finish(solution="New washer")
    proxy.faults.append(LOSE_THE_ANSWER)
    outcomes = book.record_outcome(attempt.id, True).outcomes
    assert [(outcome.success, outcome.agent) for outcome in outcomes] == [(True, "acme")]


def test_a_write_that_cannot_be_repeated_says_that_it_may_have_been_stored(proxy, remote):
    book = remote.casebook("jobs")
    proxy.faults.append(LOSE_THE_ANSWER)
    with pytest.raises(StoreError, match="may or may not have been stored"):
        book.revise([{"action": "retire", "where": {"id": "a"}}])
    assert len(book.changes()) == 1


def test_retry_after_is_honoured_within_the_timeout(proxy, remote, pauses):
    book = remote.casebook("jobs")
    proxy.faults += [(503, {"Retry-After": "7"}), (429, {"Retry-After": "Sat, 01 Jan 2000 00:00:00 GMT"}), (502, {})]
    book.retire("a")
    assert (pauses[0], len(pauses), max(pauses[1:]) < 1) == (7, 3, True)
    proxy.faults.append((429, {"Retry-After": "3600"}))
    with pytest.raises(StoreError, match="429"):
        book.reinstate("a")
    assert (len(pauses), book.get("a").status) == (3, "retired")


def test_a_redirect_is_not_followed(proxy, remote):
    proxy.faults.append((307, {"Location": f"http://localhost:{proxy.server_port}/elsewhere"}))
    with pytest.raises(StoreError, match=r"redirects to .*elsewhere"):
        remote.casebooks()
    assert "/elsewhere" not in proxy.paths


def test_the_token_is_in_no_log_error_or_repr(proxy, token, caplog):
    caplog.set_level(logging.DEBUG)
    shown = []
    with caselore.open(proxy.url, token=token) as lore:
        shown += [repr(lore), repr(lore.casebook("jobs"))]
        proxy.faults.append((400, {}, f'{{"error": "Bad header: Bearer {token}"}}'.encode()))
        for call in (
            lore.casebooks,
            lambda: caselore.open(proxy.url, token=token + "0"),
            lambda: caselore.open(proxy.url, token=token + "\nX: y"),
            lambda: caselore.open(proxy.url.replace("//", f"//me:{token}@")),
            lambda: caselore.open(f"{proxy.url}?token={token}"),
        ):
            with pytest.raises((InputError, StoreError)) as raised:
                call()
            shown += traceback.format_exception(raised.value)
    assert "HTTP Request" in caplog.text
    assert token[-48:] not in "".join(shown) + caplog.text


def test_an_address_that_is_no_caselore_server_is_named(proxy):
    for fault in ((200, {}, b"<html>"), (200, {}, b"{}"), (404, {}, b"Not here")):
        proxy.faults.append(fault)
        with pytest.raises(StoreError, match="is not caselore serve"):
            caselore.open(proxy.url)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(StoreError, match="did not answer"):
            caselore.open(f"http://127.0.0.1:{not_listening.getsockname()[1]}", timeout=0.1)
