"""The console's addresses, and the form parsing and error pages that all its requests share."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from caselore.http import errors
from caselore.http.console import background, case_list, curation, grid, login, queries
from caselore.http.console.forms import Form
from caselore.http.console.pages import HEADERS, ROOT, Visit, page_url, redirect, render

Handler = Callable[[Request, Form], Response]
Page = Callable[[Visit], Response]

_PAGES: dict[str, Page] = {
    "": case_list.casebooks_page,
    "/cases": case_list.cases_page,
    "/case": curation.case_page,
    "/queue": curation.queue_page,
    "/query": queries.query_page,
    "/decisions": queries.decisions_page,
    "/decision": queries.decision_page,
    "/agents": grid.agents_page,
}
_STATIC_FILES = {"console.css": "text/css", "icon.svg": "image/svg+xml"}
_ERROR_TITLES = {403: "Not allowed", 404: "Not found", 500: "Something went wrong", 503: "Unavailable"}
_MAX_FORM_FIELDS = 100
# How often a page that waits for background work loads itself again.
_REFRESH_SECONDS = 2


def mount(app: Starlette) -> None:
    """Serve the console under /console, and redirect / there."""
    app.router.routes += [
        *(_route("GET", path, lambda *_: redirect(ROOT)) for path in ("/", f"{ROOT}/")),
        *(_route("GET", f"{ROOT}/static/{name}", _static_file(name)) for name in _STATIC_FILES),
        _route("GET", f"{ROOT}/sign-in", login.sign_in_page),
        _route("POST", f"{ROOT}/sign-in", login.sign_in),
        _route("POST", f"{ROOT}/sign-out", login.sign_out),
        *(_route("GET", ROOT + path, _signed_in(page)) for path, page in _PAGES.items()),
        *(_route("POST", f"{ROOT}/{action}", _signed_in(curation.post_action)) for action in curation.ACTIONS),
        _route("GET", ROOT + "/{unknown:path}", _signed_in(_not_found_page)),
    ]


def _route(method: str, path: str, handler: Handler) -> Route:
    """A route that reads any posted form, and runs its handler on a thread."""

    async def endpoint(request: Request) -> Response:
        try:
            fields = await request.form(max_files=0, max_fields=_MAX_FORM_FIELDS) if method == "POST" else {}
            return await run_in_threadpool(handler, request, {name: str(text) for name, text in fields.items()})
        except Exception as error:
            return render("notice", **_error_context(error))

    return Route(path, endpoint, methods=[method], include_in_schema=False)


def _signed_in(page: Page) -> Handler:
    """A handler that shows `page` to those who may see it, and sends anyone else to sign in."""

    def handler(request: Request, form: Form) -> Response:
        try:
            visit = Visit(request, form)
        except errors.UnauthorizedError:
            is_post = request.method == "POST"
            back = request.query_params.get("back") if is_post else f"{request.url.path}?{request.url.query}"
            return redirect(page_url("sign-in", back=back))
        try:
            return page(visit)
        except background.PendingError as pending:
            response = visit.render("notice", 202, title="Working on it", message=str(pending), waiting=True)
            response.headers["Refresh"] = str(_REFRESH_SECONDS)
            return response
        except Exception as error:
            return visit.render("notice", **_error_context(error))

    return handler


def _error_context(error: Exception) -> dict[str, Any]:
    status, message = errors.status_and_message(error)
    return {"code": status, "title": _ERROR_TITLES.get(status, "That did not work"), "message": message}


def _not_found_page(_: Visit) -> Response:
    raise errors.RefusedError(404, "The console has no page at this address.")


def _static_file(name: str) -> Handler:
    body = (files(__package__) / "static" / name).read_bytes()
    headers = HEADERS | {"Cache-Control": "max-age=300"}
    return lambda *_: Response(body, headers=headers, media_type=_STATIC_FILES[name])
