"""A request for a console page, the addresses of pages, and rendering them from templates."""

import hashlib
import json
import re
import secrets
import shlex
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from caselore import Casebook, InputError, NotFoundError, Stat, admin
from caselore.cases.errors import did_you_mean, quote
from caselore.cases.failures import command_of, headline
from caselore.cases.format import abbreviate, format_number, format_value, pluralize, round_to_interval
from caselore.cases.records import PASS_MARK
from caselore.http import access, errors
from caselore.http.console import charts, forms, notes
from caselore.http.console.forms import Form
from caselore.http.dispatch import Scheduler
from caselore.reuse.route.decision import COVERAGE as ROUTING_COVERAGE

ROOT = "/console"
PAGE_SIZE = 25
# The key of the server's scheduler in a request's scope.
SCHEDULER = "caselore.scheduler"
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

# What an address says of the last action, and not of the page.
_ONE_TIME_PARAMS = ("done", "retry", "refresh")
_ERROR_TITLES = {403: "Not allowed", 404: "Not found", 500: "Something went wrong", 503: "Unavailable"}
_NO_VALUE = "–"
_AFTER_SEPARATOR = re.compile(r"(?<=[/_])(?=\w)")
_BACKTICKED = re.compile(r"`([^`]+)`")
_MAX_ID_CHARS = 28


def percent(share: float | None) -> str:
    if share is None:
        return _NO_VALUE
    text = f"{share:.0%}"
    return "<1%" if share > 0 and text == "0%" else text


def format_estimate(stat: Stat) -> str:
    return format_number(round_to_interval(stat.estimate, stat.low, stat.high))


def _breakable(name: str) -> Markup:
    """A name such as "django/django" that may wrap at its separators, so that it need not in the middle of a word."""
    return Markup("<wbr>").join(_AFTER_SEPARATOR.split(name))


def _short_id(case_id: str) -> str:
    """An id in few characters. Its end is kept, which is where paths and numbered names differ."""
    return case_id if len(case_id) <= _MAX_ID_CHARS else f"…{case_id[1 - _MAX_ID_CHARS :]}"


def _with_code(sentence: str) -> Markup:
    """A sentence in which what stands between backticks is set as code."""
    parts = _BACKTICKED.split(sentence)
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in enumerate(parts)
    )


_FILTERS: dict[str, Callable[..., Any]] = {
    "text": format_value,
    "abbreviate": abbreviate,
    "number": lambda number: format_number(number) or _NO_VALUE,
    "pluralize": pluralize,
    "percent": percent,
    "score": "{:.2f}".format,
    "pretty_json": lambda value: json.dumps(value, ensure_ascii=False, indent=2),
    "estimate": format_estimate,
    "breakable": _breakable,
    "short_id": _short_id,
    "with_code": _with_code,
    "title_text": notes.title,
    "visible_features": notes.visible_features,
    "command": lambda step: command_of({"params": step.params}),
    "headline": headline,
    "shell_quote": shlex.quote,
    "tick_label": charts.tick_label,
    "svg_percent": charts.svg_percent,
}
_templates = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True, auto_reload=False)
_templates.filters |= _FILTERS
_templates.globals |= {
    "root": ROOT,
    "pass_mark": PASS_MARK,
    "routing_coverage": ROUTING_COVERAGE,
    "operators": forms.OPERATORS,
    "filter_params": forms.filter_params,
    "nice_scale": charts.nice_scale,
    "dot_plot": charts.dot_plot,
    "trend_points": charts.trend_points,
    "fresh_id": partial(secrets.token_hex, 8),
}


class Visit:
    """One authorised request for a page.

    Attributes:
        request: The HTTP request.
        params: The parameters in its address.
        form: The fields that it posted.
        access: What its token allows.
        lore: The casebooks of the token's tenant.
        may_write: Whether the token allows changes.
        scheduler: Shares the server's threads among tenants.

    Raises:
        UnauthorizedError: The server needs a token, and the request has no valid one.
    """

    def __init__(self, request: Request, form: Form) -> None:
        self.request = request
        self.params = request.query_params
        self.form = form
        self.access = access.authorize(request, cookie=True)
        self.lore = self.access.lore
        self.may_write = self.access.may_write
        self.scheduler: Scheduler = request.scope[SCHEDULER]
        self._book: Casebook | None = None

    @property
    def book(self) -> Casebook:
        """The casebook that the address names. It is never created."""
        if self._book is None:
            name = self.required_param("book")
            self._book = admin.existing(self.lore, name)
            if self._book is None:
                raise NotFoundError(f"There is no casebook {quote(name)}. {did_you_mean(name, self.lore.casebooks())}")
        return self._book

    @cached_property
    def casebook_id(self) -> str:
        """Stands for the casebook itself, since one of another tenant may have the same name. Forms carry it."""
        return digest(self.lore.tenant, admin.uid(self.book))

    def is_same_casebook(self) -> bool:
        """Whether the casebook is the one that the form or link was made for."""
        return self.params.get("casebook") in (None, self.casebook_id)

    def required_param(self, name: str) -> str:
        if not (value := self.params.get(name)):
            raise InputError(f'The address lacks "{name}". The link that led here may have been cut short.')
        return value

    def url(self, page: str, /, **params: Any) -> str:
        """The address of another page of the same casebook."""
        return page_url(page, **{"book": self._book and self._book.name} | params)

    def current_url(self, **changes: Any) -> str:
        """This page's address, with other values for some parameters, and without the confirmation of a change."""
        kept = {
            name: self.params.getlist(name) for name in self.params if name.partition(".")[0] not in _ONE_TIME_PARAMS
        }
        return page_url(self.request.url.path.removeprefix(ROOT).lstrip("/"), **kept | changes)

    def offset(self) -> int:
        """How many items of a list come before this page."""
        return forms.parse_integer(self.params.get("start") or "0", "start", 0, 10**9)

    def page_links(self, offset: int, has_more: bool) -> dict[str, Any]:
        """The template variables for the links to a list's first and next pages."""
        return {
            "first_url": offset and self.current_url(start=0),
            "next_url": has_more and self.current_url(start=offset + PAGE_SIZE),
        }

    def render(self, template: str, code: int = 200, **context: Any) -> Response:
        """Render a template with the variables that every casebook page has."""
        common = {
            "visit": self,
            "book": self._book,
            "url": self.url,
            "here": self.current_url(),
            "signed_in": access.COOKIE in self.request.cookies,
        }
        return render(template, code, **common | context)


def render(template: str, code: int = 200, **context: Any) -> Response:
    """A response with the status `code`, from templates/`template`.html."""
    text = _templates.get_template(f"{template}.html").render({"url": page_url} | context)
    return HTMLResponse(text.encode(errors="replace"), code, HEADERS)


def error_context(error: Exception) -> dict[str, Any]:
    """The status and the template variables of the page that reports an error."""
    status, message = errors.status_and_message(error)
    message = forms.explain(error) if isinstance(error, InputError) and message == str(error) else message
    return {"code": status, "title": _ERROR_TITLES.get(status, "That did not work"), "message": message}


def digest(*values: object) -> str:
    """A short name for these values, safe in an address."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def redirect(url: str, code: int = 303) -> Response:
    return RedirectResponse(url, code, HEADERS)


def page_url(page: str, /, **params: Any) -> str:
    """A page's address. Names and ids go in the query, since in a path a browser would rewrite "/" and ".."."""
    query = urlencode({name: value for name, value in params.items() if value}, doseq=True)
    return f"{ROOT}/{page}{'?' if query else ''}{query}"


def safe_return_url(url: str | None, default: str) -> str:
    """`url` if it is one of the console's own addresses, so that a link cannot send anyone elsewhere."""
    if url and url.startswith(f"{ROOT}/") and ".." not in url.split("/") and "\\" not in url:
        return url
    return default
