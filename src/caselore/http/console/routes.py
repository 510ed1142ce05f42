"""The console's addresses, and what all its requests share: their turn, forms, error pages and a sign of progress."""

import asyncio
from collections.abc import AsyncIterator, Callable
from importlib.resources import files

from markupsafe import Markup
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from caselore.cases import limits
from caselore.http import errors
from caselore.http.console import (
    actions,
    background,
    case_list,
    case_page,
    curation,
    decisions,
    grid,
    login,
    overview,
    queries,
)
from caselore.http.console.forms import Form
from caselore.http.console.pages import HEADERS, ROOT, SCHEDULER, Visit, error_context, redirect, render
from caselore.http.dispatch import Scheduler

Handler = Callable[[Request, Form], Response]
Page = Callable[[Visit], Response]

_PAGES: dict[str, Page] = {
    "": case_list.casebooks_page,
    "/overview": overview.overview_page,
    "/cases": case_list.cases_page,
    "/case": case_page.case_page,
    "/queue": curation.queue_page,
    "/query": queries.query_page,
    "/decisions": decisions.decisions_page,
    "/decision": decisions.decision_page,
    "/agents": grid.agents_page,
}
# The pages that may have to wait for an index: the title of each, and the heading of its notice.
_PROGRESS_NOTICES = {
    f"{ROOT}/query": ("Try a query", "Working on your query"),
    f"{ROOT}/cases": ("Cases", "Finding the cases"),
    f"{ROOT}/overview": ("Overview", "Preparing the overview"),
}
# How long such a page may take before it says that it is under way.
_PATIENCE_SECONDS = 1.0
# A page that waits for a report is reloaded after this long in any case, before a proxy gives up on it.
_LONGEST_WAIT_SECONDS = 20
_STATIC_FILES = {"console.css": "text/css", "icon.svg": "image/svg+xml"}
# The outcome form has a field for each result, and a few others.
_MAX_FORM_FIELDS = limits.FEATURES + 20
# The event loop keeps only weak references to its tasks.
_pages_under_way: set[asyncio.Task[Response]] = set()


def mount(app: Starlette, scheduler: Scheduler) -> None:
    """Serve the console under /console, and redirect / there. Its work takes turns with the rest of the server's."""
    handlers: list[tuple[str, str, Handler]] = [
        *(("GET", path, lambda *_: redirect(ROOT)) for path in ("/", f"{ROOT}/")),
        ("GET", f"{ROOT}/sign-in", login.sign_in_page),
        ("POST", f"{ROOT}/sign-in", login.sign_in),
        ("POST", f"{ROOT}/sign-out", login.sign_out),
        *(("GET", ROOT + path, _signed_in(page)) for path, page in _PAGES.items()),
        *(("POST", f"{ROOT}/{action}", _signed_in(case_page.post_action)) for action in actions.ACTIONS),
        *((method, f"{ROOT}/{login.RESUME}", _signed_in(case_page.resume_action)) for method in ("POST", "GET")),
        ("GET", ROOT + "/{unknown:path}", _signed_in(_not_found_page)),
    ]
    app.router.routes += [*map(_static_route, _STATIC_FILES), *(_route(scheduler, *handler) for handler in handlers)]


def _route(scheduler: Scheduler, method: str, path: str, handler: Handler) -> Route:
    """A route that reads any posted form, and runs its handler on a thread when its turn comes."""

    async def respond(request: Request) -> Response:
        try:
            fields = await request.form(max_files=0, max_fields=_MAX_FORM_FIELDS) if method == "POST" else {}
            form = {name: str(text) for name, text in fields.items()}
            return await scheduler.in_turn(request, lambda: handler(request, form))
        except Exception as error:
            return render("notice", **error_context(error))

    async def endpoint(request: Request) -> Response:
        request.scope[SCHEDULER] = scheduler
        # Only a browser shows a page before it is whole. Any other client gets the page's own status and headers.
        if "text/html" not in request.headers.get("accept", ""):
            return await respond(request)
        # A task of its own, which keeps its turn until its thread is free even if the browser has left.
        page = asyncio.create_task(respond(request))
        _pages_under_way.add(page)
        page.add_done_callback(_pages_under_way.discard)
        await asyncio.wait([page], timeout=_PATIENCE_SECONDS if path in _PROGRESS_NOTICES else None)
        address = f"{path}?{request.url.query}"
        if not page.done():
            return _in_parts(_notice_then(page, address, *_PROGRESS_NOTICES[path]))
        if isinstance(ready := page.result(), background.WaitingPage):
            return _in_parts(_then_reload(bytes(ready.body), ready, address), ready.status_code)
        return ready

    return Route(path, endpoint, methods=[method], include_in_schema=False)


def _in_parts(parts: AsyncIterator[bytes], code: int = 200) -> Response:
    # The last header asks a proxy not to hold the first part back.
    return StreamingResponse(parts, code, HEADERS | {"X-Accel-Buffering": "no"}, "text/html")


async def _notice_then(page: asyncio.Task[Response], address: str, title: str, heading: str) -> AsyncIterator[bytes]:
    """A notice at once, and then the page's body when that is ready."""
    yield bytes(render("progress", title=title, heading=heading).body)
    late = await asyncio.shield(page)
    body = bytes(late.body).partition(b"<body>")[2]
    if isinstance(late, background.WaitingPage):
        async for part in _then_reload(body, late, address):
            yield part
    else:
        # It is too late for a redirection's header.
        yield _go_to(late.headers["location"]) if "location" in late.headers else body


async def _then_reload(body: bytes, page: background.WaitingPage, address: str) -> AsyncIterator[bytes]:
    """The page at once, and the order to reload it once its report is ready, so that it holds still until then."""
    yield body
    job = asyncio.wrap_future(page.job)
    # A failure is for the reloaded page to show.
    job.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([job], timeout=_LONGEST_WAIT_SECONDS)
    # The address is spelt out, since a browser only scrolls when it is told to reload one that has a fragment.
    yield _go_to(address)


def _go_to(address: str) -> bytes:
    return Markup('<meta http-equiv="refresh" content="0; url={}">').format(address).encode()


def _signed_in(page: Page) -> Handler:
    """A handler for those who are signed in, which shows what goes wrong as a page."""

    def answer(visit: Visit) -> Response:
        try:
            if "refresh" in visit.params:
                background.invalidate(visit)
                return redirect(visit.current_url())
            return page(visit)
        except background.PendingError as pending:
            notice = visit.render("notice", 202, title="Working on it", message=str(pending), waiting=True)
            return background.WaitingPage(notice, pending)
        except Exception as error:
            return visit.render("notice", **error_context(error))

    return login.require_sign_in(answer)


def _not_found_page(_: Visit) -> Response:
    raise errors.RefusedError(404, "The console has no page at this address.")


def _static_route(name: str) -> Route:
    """A file takes no turn, so that a notice is drawn while its tenant's turns are all taken."""
    body = (files(__package__) / "static" / name).read_bytes()
    headers = HEADERS | {"Cache-Control": "max-age=300"}

    async def endpoint(_: Request) -> Response:
        return Response(body, headers=headers, media_type=_STATIC_FILES[name])

    return Route(f"{ROOT}/static/{name}", endpoint, methods=["GET"], include_in_schema=False)
