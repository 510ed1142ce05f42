"""A request for a console page, and how pages are rendered."""

import json
import secrets
import shlex
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from caselore import Casebook, InputError, NotFoundError
from caselore.cases.errors import did_you_mean, quote
from caselore.cases.format import abbreviate, format_number, format_value, pluralize
from caselore.http import access
from caselore.http.console import charts, forms

_NONE = "–"


def brief(number: float) -> str:
    """A tick's label.

    >>> [brief(each) for each in (0.30000000000000004, 2025, 25_000, 1_500_000)]
    ['0.3', '2025', '25k', '1.5M']
    """
    for least, unit, suffix in ((1e12, 1, ""), (1e9, 1e9, "bn"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if abs(number) >= least:
            return f"{number / unit:g}{suffix}"
    return f"{number:g}"


FILTERS: dict[str, Callable[..., str]] = {
    "text": format_value,
    "short": abbreviate,
    "rounded": lambda number: format_number(number) or _NONE,
    "brief": brief,
    "counted": pluralize,
    "percent": lambda share: _NONE if share is None else f"{share:.0%}",
    "score": "{:.2f}".format,
    "indented": lambda value: json.dumps(value, ensure_ascii=False, indent=2),
    "quoted": shlex.quote,
}


Form = Mapping[str, str]
ROOT = "/console"
PAGE = 25
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With no-referrer a browser would send "Origin: null" on the console's own forms.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_templates = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True, auto_reload=False)
_templates.filters |= FILTERS | {"along": charts.along}
_templates.globals |= {
    "root": ROOT,
    "operators": forms.OPERATORS,
    "filtering": forms.filtering,
    "spanning": charts.spanning,
    "stacked": charts.stacked,
    "fresh_id": partial(secrets.token_hex, 8),
}


def address(page: str, /, **parameters: Any) -> str:
    """Names and ids go in the query, because in a path a browser or proxy would rewrite "/" and ".."."""
    query = urlencode({name: value for name, value in parameters.items() if value}, doseq=True)
    return f"{ROOT}/{page}{'?' if query else ''}{query}"


def within(back: str | None, otherwise: str) -> str:
    """`back` if it is one of the console's own addresses, so that a link cannot send anyone elsewhere."""
    return back if back and back.startswith(f"{ROOT}/") and not {"..", "\\"} & {*back.split("/"), *back} else otherwise


def redirect(to: str) -> Response:
    return RedirectResponse(to, 303, HEADERS)


def render(template: str, code: int = 200, **context: Any) -> Response:
    text = _templates.get_template(f"{template}.html").render({"url": address} | context)
    return HTMLResponse(text.encode(errors="replace"), code, HEADERS)


class Visit:
    """Raises `UnauthorizedError` if the request needs a token and has none."""

    def __init__(self, request: Request, form: Form) -> None:
        self.access = access.authorize(request, cookie=True)
        self.lore, self.may_write = self.access
        self.request, self.asked, self.form = request, request.query_params, form
        self._book: Casebook | None = None

    @property
    def book(self) -> Casebook:
        if self._book is None:
            name, known = self.needed("book"), self.lore.casebooks()
            # Opening a casebook would create it.
            if name not in known:
                raise NotFoundError(f"There is no casebook {quote(name)}. {did_you_mean(name, known)}")
            self._book = self.lore.casebook(name)
        return self._book

    def needed(self, name: str) -> str:
        if not (value := self.asked.get(name)):
            raise InputError(f'The address lacks "{name}". The link that led here may have been cut short.')
        return value

    def url(self, page: str, /, **parameters: Any) -> str:
        """An address in the same casebook."""
        return address(page, **{"book": self._book and self._book.name} | parameters)

    def here(self, **changes: Any) -> str:
        """This page's address, with other values for some parameters and no confirmation."""
        kept = {name: self.asked.getlist(name) for name in self.asked if name not in ("done", "changed")}
        return address(self.request.url.path.removeprefix(ROOT).lstrip("/"), **kept | changes)

    def start(self) -> int:
        """How many items of a list come before this page."""
        return forms.whole(self.asked.get("start") or "0", "start", 0, 10**9)

    def pager(self, start: int, has_more: bool) -> dict[str, Any]:
        return {"first": start and self.here(start=0), "following": has_more and self.here(start=start + PAGE)}

    def page(self, template: str, code: int = 200, **context: Any) -> Response:
        signed_in = access.COOKIE in self.request.cookies
        common = {"visit": self, "book": self._book, "url": self.url, "here": self.here(), "signed_in": signed_in}
        return render(template, code, **common | context)
