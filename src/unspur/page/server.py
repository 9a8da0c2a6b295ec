"""Serve the review page on this machine alone."""

import asyncio
import logging
import os
import signal
import socket
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import uvicorn

from unspur.api import Run
from unspur.errors import InputError
from unspur.files import StrPath
from unspur.page.app import build_app
from unspur.page.guard import Keys
from unspur.page.session import Review

_HOST = "127.0.0.1"


@dataclass(frozen=True)
class Page:
    """A review page that is being served. ``url`` holds the token."""

    url: str
    _server: uvicorn.Server = field(repr=False)
    _thread: threading.Thread = field(repr=False)
    _review: Review = field(repr=False)

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join()
        self._review.close()

    def __enter__(self) -> "Page":
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()


def review(
    run: Run | StrPath,
    *,
    port: int | None = None,
    browser: bool = True,
    proxy_url: str | None = None,
    val: Any = None,
    predictions: Any = None,
) -> Page:
    """Print the page's address, and serve it until interrupted.

    In a notebook this returns at once, and the page is served until `Page.stop`.

    Args:
        port: by default, any free one.
        proxy_url: the page's address behind a notebook proxy; ``{port}`` is filled in.
        val: labelled images to measure before and after on, with the model's ``predictions`` for
            them. The fix does not learn from them.
    """
    page = start(
        run, port=port, browser=browser, proxy_url=proxy_url, val=val, predictions=predictions
    )
    print(page.url, flush=True)
    if not _in_notebook():
        with suppress(KeyboardInterrupt), _interrupted_by_signals():
            while page._thread.is_alive():
                page._thread.join(0.5)
        page.stop()
    return page


def start(
    run: Run | StrPath,
    *,
    port: int | None = None,
    browser: bool = False,
    proxy_url: str | None = None,
    val: Any = None,
    predictions: Any = None,
) -> Page:
    """Serve the page from a background thread, and return once it answers."""
    if proxy_url is not None:
        parts = urlsplit(proxy_url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query:
            raise InputError(
                "Give --proxy-url as the page's whole address, such as "
                "https://hub.example.org/user/me/proxy/{port}/."
            )
    listener = _listen(port)
    try:
        run = run if isinstance(run, Run) else Run(run)
        session = Review(run, val=val, predictions=predictions)
        session.cards(None, 0)  # a damaged run is refused here, and the first screen is quick
    except BaseException:
        listener.close()
        raise
    _, port = listener.getsockname()
    if proxy_url:
        proxy_url = proxy_url.replace("{port}", str(port)).rstrip("/") + "/"
    address = proxy_url or f"http://{_HOST}:{port}/"
    keys = Keys()
    config = uvicorn.Config(
        build_app(session, keys, proxy_url=proxy_url),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # it would hold the token
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=2,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while not server.started:
        thread.join(0.005)
        if not thread.is_alive():
            raise RuntimeError("The review page's server did not start.")
    if browser:
        opening = f"{address}?token={keys.launch}"
        threading.Thread(target=webbrowser.open, args=(opening,), daemon=True).start()
    else:
        keys.launch = None
    return Page(f"{address}?token={keys.token}", server, thread, session)


@contextmanager
def _interrupted_by_signals() -> Iterator[None]:
    """Treat a kill or a closed terminal as Ctrl+C, so that uploaded images are deleted then too."""
    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    fatal = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _listen(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server((_HOST, port or 0))
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise InputError(
            f"Cannot use port {port} ({reason}). Choose another with --port, or leave it out."
        ) from error
    # Inherited by each connection. Without it, small replies wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _is_news(record: logging.LogRecord) -> bool:
    """A request that is cut short by stopping the server deserves no traceback."""
    _, error, _ = record.exc_info or (None, None, None)
    cancelled = isinstance(error, asyncio.CancelledError)
    return not cancelled and "graceful shutdown" not in str(record.msg)


def _in_notebook() -> bool:
    """A notebook's cells run inside an event loop, which waiting would hold up."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
