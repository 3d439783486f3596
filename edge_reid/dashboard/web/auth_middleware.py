"""Authenticates every request before routing, so that a new route cannot be left public by mistake."""

import re
from urllib.parse import urlencode

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edge_reid.dashboard.context import DashboardContext
from edge_reid.dashboard.web.templating import render_template

SESSION_COOKIE = "edge_reid_session"

_PUBLIC_PATHS = re.compile(r"/login|/logout|/static/.*")
_SIGN_PATHS = re.compile(r"/signs/[^/]+|/api/v1/queues/[^/]+/sign")
_LOOPBACK_HOSTS = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip", "via")
_SECURITY_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-cache, private"),
]
_CSP_HEADER = b"content-security-policy"
_DEFAULT_CSP = b"default-src 'self'; base-uri 'none'; form-action 'self'"


class AuthMiddleware:
    """ASGI middleware that rejects unauthorised requests, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, context: DashboardContext) -> None:
        self._app = app
        self._context = context
        # Read once, because editing the configuration does not rebind the socket.
        self._is_bound_to_loopback = context.settings.dashboard.is_on_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = [*message["headers"], *_SECURITY_HEADERS]
                if _CSP_HEADER not in dict(headers):
                    headers.append((_CSP_HEADER, _DEFAULT_CSP))
                message["headers"] = headers
            await send(message)

        rejection = None if scope["type"] == "lifespan" else self._authorise_request(Request(scope))
        handler = rejection or self._app
        await handler(scope, receive, send_with_headers)

    def _authorise_request(self, request: Request) -> Response | None:
        """Return the response that rejects `request`, or None if it is allowed."""
        path = request.scope["path"]
        if self._is_trusted_loopback(request.headers) or _PUBLIC_PATHS.fullmatch(path):
            return None

        get_kind = self._context.get_credential_kind
        bearer_token = _get_bearer_token(request.headers)
        kinds = {get_kind(bearer_token), get_kind(request.cookies.get(SESSION_COOKIE, ""))}
        if kinds & {"token", "session"}:
            return None

        # URLs get logged, so only a sign token is accepted in the query string.
        query_token = request.query_params.get("token", "")
        if "sign" in kinds or get_kind(query_token) == "sign":
            if _SIGN_PATHS.fullmatch(path):
                return None
            return JSONResponse({"error": "a sign token is valid only for signs"}, 403)

        accepts_html = "text/html" in request.headers.get("accept", "")
        if accepts_html and query_token and path.startswith("/signs/"):  # the public can see this screen
            return HTMLResponse(render_template("sign_refused"), 401, {"WWW-Authenticate": "Bearer"})
        if accepts_html and not bearer_token and not query_token:
            next_url = f"{path}?{request.query_params}".rstrip("?")
            return RedirectResponse(f"/login?{urlencode({'next': next_url})}", 303)
        reason = "this token is unknown or revoked" if bearer_token else "log in, or send `Authorization: Bearer TOKEN`"
        return JSONResponse({"error": reason}, 401, {"WWW-Authenticate": "Bearer"})

    def _is_trusted_loopback(self, headers: Headers) -> bool:
        """Return whether the request is local: not proxied, and not sent to another host name (DNS rebinding)."""
        if not self._is_bound_to_loopback or self._context.settings.dashboard.login:
            return False
        has_loopback_host = _LOOPBACK_HOSTS.fullmatch(headers.get("host", "")) is not None
        is_proxied = any(name in headers for name in _PROXY_HEADERS)
        return has_loopback_host and not is_proxied


def _get_bearer_token(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
