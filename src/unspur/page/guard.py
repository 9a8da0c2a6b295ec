"""Who may see the page: the images may be patients'.

A request needs a known ``Host`` (against DNS rebinding) and the token, in its address or in the
cookie that a first visit sets. A write also needs a header that only the page itself knows.
"""

import secrets
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; "
        "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'self'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def _secret() -> str:
    return secrets.token_hex(24)


@dataclass
class Keys:
    """One server's secrets.

    ``launch`` opens the page once. It is what the browser is started with, because other users
    of the machine can read a command line.
    """

    token: str = field(default_factory=_secret)
    csrf: str = field(default_factory=_secret)
    launch: str | None = field(default_factory=_secret)
    # Browsers share cookies between ports, so each server needs a name of its own.
    cookie: str = field(default_factory=lambda: f"unspur-{secrets.token_hex(4)}")


class Guard:
    """ASGI middleware. ``proxy_url`` is the page's address as seen through a notebook proxy."""

    def __init__(self, app: ASGIApp, *, keys: Keys, proxy_url: str | None = None) -> None:
        self.app = app
        self.keys = keys
        self.proxy = urlsplit(proxy_url or "")
        self.hosts = _LOOPBACK | ({self.proxy.hostname} if self.proxy.hostname else set())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Some proxies strip their prefix, and some pass it on.
        prefix = self.proxy.path.rstrip("/")
        if prefix and scope["path"].startswith(prefix + "/"):
            scope = {**scope, "path": scope["path"].removeprefix(prefix)}
        request = Request(scope)
        signs_in = self._known_host(request) and self._signs_in(request)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                if signs_in:
                    headers.append("Set-Cookie", self._cookie(request))
            await send(message)

        await (self._refusal(request, signs_in) or self.app)(scope, receive, with_headers)

    def _refusal(self, request: Request, signs_in: bool) -> Response | None:
        if not self._known_host(request):
            text = "Unknown host. Behind a proxy, give its address with --proxy-url."
            return PlainTextResponse(text, 403)
        reads = request.method in ("GET", "HEAD")
        if not signs_in and not _same(request.cookies.get(self.keys.cookie), self.keys.token):
            text = "Open the whole address that `unspur review` printed, with its token."
            return PlainTextResponse(text, 403) if reads else JSONResponse({"detail": text}, 403)
        if not reads and not _same(request.headers.get("x-csrf-token"), self.keys.csrf):
            return JSONResponse({"detail": "Reload the page and try again."}, 403)
        return None

    def _known_host(self, request: Request) -> bool:
        """Any port will do, since an SSH forward may change it."""
        try:
            return urlsplit("//" + request.headers.get("host", "")).hostname in self.hosts
        except ValueError:
            return False

    def _signs_in(self, request: Request) -> bool:
        given = request.query_params.get("token")
        if _same(given, self.keys.launch):
            self.keys.launch = None
            return True
        return _same(given, self.keys.token)

    def _cookie(self, request: Request) -> str:
        # With no Path, the browser keeps the cookie to the folder it asked for: a proxy's prefix.
        secure = self.proxy.scheme == "https" and request.url.hostname not in _LOOPBACK
        return f"{self.keys.cookie}={self.keys.token}; HttpOnly; SameSite=Lax" + "; Secure" * secure


def _same(given: str | None, secret: str | None) -> bool:
    return bool(given and secret and secrets.compare_digest(given.encode(), secret.encode()))
