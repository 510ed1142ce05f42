"""Signing in, which keeps a token in a cookie, and signing out."""

from starlette.requests import Request
from starlette.responses import Response

from caselore.http import access
from caselore.http.console.pages import ROOT, Form, address, redirect, render, within
from caselore.http.errors import UnauthorizedError


def ask(request: Request, _: Form) -> Response:
    try:
        access.authorize(request, cookie=True)
    except UnauthorizedError:
        refusal = "Your token no longer works. Sign in with another." if access.COOKIE in request.cookies else None
        return render("signin", back=_back(request), refusal=refusal)
    return redirect(_back(request))


def sign_in(request: Request, form: Form) -> Response:
    token = form.get("token", "").strip()
    try:
        access.authorize_token(request, token)
    except UnauthorizedError as error:
        return render("signin", 401, back=_back(request), refusal=str(error))
    response = redirect(_back(request))
    # Behind a proxy that ends TLS, only the browser's Origin may say so.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(access.COOKIE, token, path=ROOT, secure=secure, httponly=True, samesite="strict")
    return response


def sign_out(_: Request, __: Form) -> Response:
    response = redirect(address("sign-in"))
    response.delete_cookie(access.COOKIE, path=ROOT, httponly=True, samesite="strict")
    return response


def _back(request: Request) -> str:
    return within(request.query_params.get("back"), ROOT)
