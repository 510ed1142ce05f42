"""Who is asking: the check on each request, signing in, which keeps a token in a cookie, and signing out."""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response

from caselore.http import access
from caselore.http.console.forms import Form
from caselore.http.console.pages import ROOT, Visit, page_url, redirect, render, safe_return_url
from caselore.http.errors import UnauthorizedError

# The page that fills in again a form that was sent while signed out.
RESUME = "resume"
# How the names of that form's fields start while the sign-in form carries them. They are never put in an address.
TYPED_PREFIX = "typed."


def require_sign_in(page: Callable[[Visit], Response]) -> Callable[[Request, Form], Response]:
    """A handler that shows `page` to those who may see it. Anyone else signs in, and comes back to where they were."""

    def handler(request: Request, form: Form) -> Response:
        try:
            visit = Visit(request, form)
        except UnauthorizedError:
            if request.method != "POST":
                return redirect(page_url("sign-in", back=f"{request.url.path}?{request.url.query}"))
            return _sign_in_and_resume(request, form)
        return page(visit)

    return handler


def _sign_in_and_resume(request: Request, form: Form) -> Response:
    """The sign-in form, carrying a form that has just been refused, and leading back to its case."""
    params = {name: request.query_params.get(name) for name in ("book", "id", "casebook", "back", "retry")}
    if (action := request.url.path.rpartition("/")[2]) == RESUME:
        typed = _carried_fields(form)
    else:
        params["retry"], typed = action, {TYPED_PREFIX + name: text for name, text in form.items()}
    refusal = "You have been signed out, so nothing was changed. Sign in to go back to the case, with what you typed."
    return render("signin", 401, back=page_url(RESUME, **params), carried=typed, refusal=refusal)


def _carried_fields(form: Form) -> dict[str, str]:
    return {name: text for name, text in form.items() if name.startswith(TYPED_PREFIX)}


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
    token, back = form.get("token", "").strip(), _return_url(request)
    try:
        access.authorize_token(request, token)
    except UnauthorizedError as error:
        return render("signin", 401, back=back, carried=_carried_fields(form), refusal=str(error))
    # With 307 the browser posts the same fields again, to the page that fills them in.
    response = redirect(back, 307 if back.startswith(f"{ROOT}/{RESUME}?") else 303)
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
