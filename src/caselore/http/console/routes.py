"""The console's addresses, and the form parsing and error pages that all its requests share."""

from collections.abc import Callable
from importlib.resources import files

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from caselore.http import errors
from caselore.http.console import actions, background, case_list, case_page, curation, grid, login, overview, queries
from caselore.http.console.forms import Form
from caselore.http.console.pages import HEADERS, ROOT, Visit, error_context, redirect, render

Handler = Callable[[Request, Form], Response]
Page = Callable[[Visit], Response]

_PAGES: dict[str, Page] = {
    "": case_list.casebooks_page,
    "/overview": overview.overview_page,
    "/cases": case_list.cases_page,
    "/case": case_page.case_page,
    "/queue": curation.queue_page,
    "/query": queries.query_page,
    "/decisions": queries.decisions_page,
    "/decision": queries.decision_page,
    "/agents": grid.agents_page,
}
_STATIC_FILES = {"console.css": "text/css", "icon.svg": "image/svg+xml"}
_MAX_FORM_FIELDS = 100


def mount(app: Starlette) -> None:
    """Serve the console under /console, and redirect / there."""
    app.router.routes += [
        *(_route("GET", path, lambda *_: redirect(ROOT)) for path in ("/", f"{ROOT}/")),
        *(_route("GET", f"{ROOT}/static/{name}", _static_file(name)) for name in _STATIC_FILES),
        _route("GET", f"{ROOT}/sign-in", login.sign_in_page),
        _route("POST", f"{ROOT}/sign-in", login.sign_in),
        _route("POST", f"{ROOT}/sign-out", login.sign_out),
        *(_route("GET", ROOT + path, _signed_in(page)) for path, page in _PAGES.items()),
        *(_route("POST", f"{ROOT}/{action}", _signed_in(case_page.post_action)) for action in actions.ACTIONS),
        _route("GET", ROOT + "/{unknown:path}", _signed_in(_not_found_page)),
    ]


def _route(method: str, path: str, handler: Handler) -> Route:
    """A route that reads any posted form, and runs its handler on a thread."""

    async def endpoint(request: Request) -> Response:
        try:
            fields = await request.form(max_files=0, max_fields=_MAX_FORM_FIELDS) if method == "POST" else {}
            return await run_in_threadpool(handler, request, {name: str(text) for name, text in fields.items()})
        except Exception as error:
            return render("notice", **error_context(error))

    return Route(path, endpoint, methods=[method], include_in_schema=False)


def _signed_in(page: Page) -> Handler:
    """A handler for those who are signed in, which shows what goes wrong as a page."""

    def answer(visit: Visit) -> Response:
        try:
            if "refresh" in visit.params:
                background.invalidate(visit.book)
                return redirect(visit.current_url())
            return page(visit)
        except background.PendingError as pending:
            notice = visit.render("notice", 202, title="Working on it", message=str(pending), waiting=True)
            return background.reloading(notice)
        except Exception as error:
            return visit.render("notice", **error_context(error))

    return login.require_sign_in(answer)


def _not_found_page(_: Visit) -> Response:
    raise errors.RefusedError(404, "The console has no page at this address.")


def _static_file(name: str) -> Handler:
    body = (files(__package__) / "static" / name).read_bytes()
    headers = HEADERS | {"Cache-Control": "max-age=300"}
    return lambda *_: Response(body, headers=headers, media_type=_STATIC_FILES[name])
