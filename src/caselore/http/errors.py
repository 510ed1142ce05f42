"""The one shape of an error, and the status that each kind gets."""

import logging

import msgspec
from starlette.exceptions import HTTPException
from starlette.responses import Response

from caselore import CaseloreError, InputError, NotFoundError
from caselore.cases.format import replace_surrogates
from caselore.client.protocol import ERROR_HEADER, ERROR_TYPES
from caselore.mcp.protocol import UNAVAILABLE, is_private

_log = logging.getLogger("caselore.http")
CODES = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    413: "too_large",
    422: "invalid",
    500: "internal",
    503: "unavailable",
}
_NO_ROUTE_MESSAGES = {
    404: "There is no such route. /docs lists them.",
    405: "This route does not take that method. The Allow header lists those that it takes.",
}


class Error(msgspec.Struct):
    """A refusal.

    Attributes:
        error: What went wrong and the way out, for people.
        code: The kind of refusal, for programs.
    """

    error: str
    code: str


class RefusedError(CaseloreError):
    """A refusal that has a status of its own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class UnauthorizedError(RefusedError):
    """The request has no valid token, and needs one."""

    def __init__(self, message: str) -> None:
        super().__init__(401, message)


def status_and_message(error: Exception) -> tuple[int, str]:
    """An error's HTTP status, and the message for the caller. What the caller may not see is logged instead."""
    if isinstance(error, RefusedError):
        return error.status, str(error)
    if isinstance(error, CaseloreError) and is_private(error):
        _log.error("%s", error)
        return 503, UNAVAILABLE
    if isinstance(error, NotFoundError):
        return 404, str(error)
    if isinstance(error, InputError):
        return 422, str(error)
    if isinstance(error, HTTPException):
        return error.status_code, _NO_ROUTE_MESSAGES.get(error.status_code, error.detail)
    _log.error("A request failed.", exc_info=error)
    return 500, "The server failed. Its log says why."


def response(error: Exception) -> Response:
    status, message = status_and_message(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    cause = error.__cause__ if isinstance(error, RefusedError) else error
    if type_name := next((name for name, kind in ERROR_TYPES.items() if isinstance(cause, kind)), None):
        headers[ERROR_HEADER] = type_name
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if status == 503:
        headers["Retry-After"] = "1"
    body = Error(replace_surrogates(message), CODES.get(status, CODES[400]))
    return Response(msgspec.json.encode(body), status, headers, "application/json")
