"""The console's addresses, and what every request to them goes through."""

from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from caselore.http import errors
from caselore.http.console import background, case_list, curation, grid, login, queries
from caselore.http.console.pages import HEADERS, ROOT, Form, Visit, address, redirect, render

Handler = Callable[[Request, Form], Response]
_ASSETS = {"console.css": "text/css", "icon.svg": "image/svg+xml"}
_FIELDS = 100
_PAGES: dict[str, Callable[[Visit], Response]] = {
    "": case_list.casebooks,
    "/cases": case_list.cases,
    "/case": curation.case,
    "/query": queries.query,
    "/agents": grid.agents,
    "/queue": curation.queue,
    "/decisions": queries.latest,
    "/decision": queries.decision,
}
_TITLES = {403: "Not allowed", 404: "Not found", 500: "Something went wrong", 503: "Unavailable"}


def mount(app: Starlette) -> None:
    """Serve the console under /console, and send / there."""

    def add(path: str, method: str, handler: Handler) -> None:
        app.add_route(path, _endpoint(handler), [method], include_in_schema=False)

    for path in ("/", f"{ROOT}/"):
        add(path, "GET", lambda *_: redirect(ROOT))
    for name, media_type in _ASSETS.items():
        add(f"{ROOT}/static/{name}", "GET", _asset(name, media_type))
    add(f"{ROOT}/sign-in", "GET", login.ask)
    add(f"{ROOT}/sign-in", "POST", login.sign_in)
    add(f"{ROOT}/sign-out", "POST", login.sign_out)
    for path, page in _PAGES.items():
        add(ROOT + path, "GET", _visited(page))
    for action in curation.ACTIONS:
        add(f"{ROOT}/{action}", "POST", _visited(curation.change))
    add(ROOT + "/{unknown:path}", "GET", _visited(_nowhere))


def _endpoint(handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            fields = await request.form(max_files=0, max_fields=_FIELDS) if request.method == "POST" else {}
            return await run_in_threadpool(handler, request, {name: str(text) for name, text in fields.items()})
        except Exception as error:
            return render("notice", **_notice(error))

    return endpoint


def _visited(page: Callable[[Visit], Response]) -> Handler:
    def handler(request: Request, form: Form) -> Response:
        try:
            visit = Visit(request, form)
        except errors.UnauthorizedError:
            is_write = request.method == "POST"
            back = request.query_params.get("back") if is_write else f"{request.url.path}?{request.url.query}"
            return redirect(address("sign-in", back=back))
        try:
            return page(visit)
        except background.PendingError as pending:
            response = visit.page("notice", 202, title="Working on it", message=str(pending), waiting=True)
            response.headers["Refresh"] = "2"
            return response
        except Exception as error:
            return visit.page("notice", **_notice(error))

    return handler


def _notice(error: Exception) -> dict[str, Any]:
    status, message = errors.status_and_message(error)
    return {"code": status, "title": _TITLES.get(status, "That did not work"), "message": message}


def _nowhere(_: Visit) -> Response:
    raise errors.RefusedError(404, "The console has no page at this address.")


def _asset(name: str, media_type: str) -> Handler:
    body = (files(__package__) / "static" / name).read_bytes()
    return lambda *_: Response(body, headers=HEADERS | {"Cache-Control": "max-age=300"}, media_type=media_type)
