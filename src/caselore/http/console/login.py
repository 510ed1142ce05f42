"""Who is asking: the check on each request, signing in, which keeps a token in a cookie, and signing out."""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response

from caselore.http import access
from caselore.http.console.forms import Form
from caselore.http.console.pages import ROOT, Visit, page_url, redirect, render, safe_return_url
from caselore.http.errors import UnauthorizedError

# Proxies refuse a longer address, so a form with more in it is not carried through signing in.
_MAX_URL_CHARS = 7000


def require_sign_in(page: Callable[[Visit], Response]) -> Callable[[Request, Form], Response]:
    """A handler that shows `page` to those who may see it. Anyone else signs in, and comes back to where they were."""

    def handler(request: Request, form: Form) -> Response:
        try:
            visit = Visit(request, form)
        except UnauthorizedError:
            if request.method != "POST":
                return redirect(page_url("sign-in", back=f"{request.url.path}?{request.url.query}"))
            return redirect(_sign_in_and_retry(request, form))
        return page(visit)

    return handler


def _sign_in_and_retry(request: Request, form: Form) -> str:
    """Where to sign in, so as to come back to a case's page with a form filled in as it was sent."""
    case = {name: request.query_params.get(name) for name in ("book", "id", "mark", "back")}
    case["retry"] = request.url.path.rpartition("/")[2]
    typed = {f"typed.{name}": text for name, text in form.items()}
    url = page_url("sign-in", back=page_url("case", **case, **typed))
    return url if len(url) <= _MAX_URL_CHARS else page_url("sign-in", back=page_url("case", **case))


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


def sign_out(_: Request, form: Form) -> Response:
    response = redirect(page_url("sign-in", back=form.get("back")))
    response.delete_cookie(access.COOKIE, path=ROOT, httponly=True, samesite="strict")
    return response


def _return_url(request: Request) -> str:
    return safe_return_url(request.query_params.get("back"), ROOT)
