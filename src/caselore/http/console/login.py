"""Signing in, which keeps a token in a cookie, and signing out."""

from starlette.requests import Request
from starlette.responses import Response

from caselore.http import access
from caselore.http.console.forms import Form
from caselore.http.console.pages import ROOT, page_url, redirect, render, safe_return_url
from caselore.http.errors import UnauthorizedError


def sign_in_page(request: Request, _: Form) -> Response:
    """Ask for a token, unless the request needs none or already has a valid one."""
    try:
        access.authorize(request, cookie=True)
    except UnauthorizedError:
        refusal = "Your token no longer works. Sign in with another." if access.COOKIE in request.cookies else None
        return render("signin", back=_return_url(request), refusal=refusal)
    return redirect(_return_url(request))


def sign_in(request: Request, form: Form) -> Response:
    """Check the posted token, and keep it in a cookie that scripts and other sites cannot use."""
    token = form.get("token", "").strip()
    try:
        access.authorize_token(request, token)
    except UnauthorizedError as error:
        return render("signin", 401, back=_return_url(request), refusal=str(error))
    response = redirect(_return_url(request))
    # Behind a proxy that ends TLS, only the browser's Origin may say so.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(access.COOKIE, token, path=ROOT, secure=secure, httponly=True, samesite="strict")
    return response


def sign_out(_: Request, __: Form) -> Response:
    response = redirect(page_url("sign-in"))
    response.delete_cookie(access.COOKIE, path=ROOT, httponly=True, samesite="strict")
    return response


def _return_url(request: Request) -> str:
    return safe_return_url(request.query_params.get("back"), ROOT)
