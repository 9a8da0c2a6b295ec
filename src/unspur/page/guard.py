"""Who may see the page: the images may be patients'.

A request needs a known ``Host`` (against DNS rebinding), and either the token or both of the
secrets that a first visit trades it for: a folder that every address is in, and a cookie.

Browsers send a cookie to every port of a host, so it cannot be enough. It is kept to the folder,
which other local servers do not know, and it opens nothing without it. The folder shows in the
address bar, so that is not enough either. A write also needs a header that only the page knows.
"""

import base64
import hashlib
import secrets
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import (
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_NO_TOKEN = "Open the whole address that `unspur review` printed, with its token."
# A browser that has signed in keeps the folder in local storage, which other ports cannot read.
# So an address that is typed without the folder, or has an earlier server's, still opens there.
_FIND_FOLDER = """
const home = localStorage.getItem("unspur-home"), root = home?.replace(/[^/]+\\/$/, "");
const { pathname: path, search } = location;
if (home && path.startsWith(root) && !path.startsWith(home))
  location.replace(home + path.slice(root.length).replace(/^[0-9a-f]{32}\\//, "") + search);
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_FIND_FOLDER.encode()).digest()).decode()
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self' 'sha256-{_SCRIPT_HASH}'; style-src 'self'; "
        "style-src-attr 'unsafe-inline'; img-src 'self'; connect-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'self'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
COOKIE = "unspur"


def _secret() -> str:
    return secrets.token_hex(24)


@dataclass
class Keys:
    """One server's secrets.

    ``launch`` opens the page once. It is what the browser is started with, because other users
    of the machine can read a command line.
    """

    token: str = field(default_factory=_secret)
    folder: str = field(default_factory=lambda: secrets.token_hex(16))
    cookie: str = field(default_factory=_secret)
    csrf: str = field(default_factory=_secret)
    launch: str | None = field(default_factory=_secret)


class Guard:
    """ASGI middleware. ``proxy_url`` is the page's address as seen through a notebook proxy."""

    def __init__(self, app: ASGIApp, *, keys: Keys, proxy_url: str | None = None) -> None:
        self.app = app
        self.keys = keys
        self.proxy = urlsplit(proxy_url or "")
        self.hosts = set(_LOOPBACK)
        if self.proxy.hostname:
            self.hosts.add(self.proxy.hostname)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Some proxies strip their prefix, and some pass it on.
        path = scope["path"]
        prefix = self.proxy.path.rstrip("/")
        if path.startswith(prefix + "/"):
            path = path.removeprefix(prefix)
        first, slash, rest = path[1:].partition("/")
        inside = bool(slash) and _same(first, self.keys.folder)
        request = Request({**scope, "path": f"/{rest}" if inside else path})
        signs_in = self._known_host(request) and self._signs_in(request)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                if signs_in and inside:
                    headers.append("Set-Cookie", self._cookie(request))
            await send(message)

        answer = self._intercept(request, signs_in=signs_in, inside=inside) or self.app
        await answer(request.scope, receive, with_headers)

    def _intercept(self, request: Request, *, signs_in: bool, inside: bool) -> Response | None:
        if not self._known_host(request):
            text = "Unknown host. Behind a proxy, give its address with --proxy-url."
            return PlainTextResponse(text, 403)
        reads = request.method in ("GET", "HEAD")
        signed_in = inside and _same(request.cookies.get(COOKIE), self.keys.cookie)
        if not (signs_in or signed_in):
            if "text/html" not in request.headers.get("accept", ""):
                return JSONResponse({"detail": _NO_TOKEN}, 403)
            return HTMLResponse(f"<!doctype html><script>{_FIND_FOLDER}</script>{_NO_TOKEN}", 403)
        if not reads and not _same(request.headers.get("x-csrf-token"), self.keys.csrf):
            return JSONResponse({"detail": "Reload the page and try again."}, 403)
        return None if inside else self._into_folder(request)

    def _into_folder(self, request: Request) -> Response:
        """The address is relative, so that it holds behind any proxy."""
        path = request.scope["path"]
        query = request.url.include_query_params(token=self.keys.token).query
        up = "../" * (path.count("/") - 1)
        return RedirectResponse(f"{up}{self.keys.folder}{quote(path)}?{query}")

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
        # With no Path, the browser keeps the cookie to the folder it asked for, after any prefix.
        secure = self.proxy.scheme == "https" and request.url.hostname not in _LOOPBACK
        cookie = f"{COOKIE}={self.keys.cookie}; HttpOnly; SameSite=Lax"
        return f"{cookie}; Secure" if secure else cookie


def _same(given: str | None, secret: str | None) -> bool:
    return bool(given and secret and secrets.compare_digest(given.encode(), secret.encode()))
