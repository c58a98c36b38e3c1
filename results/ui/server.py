"""The page's server. It listens on loopback, answers only under its secret path, and only reads."""

import errno
import mimetypes
import secrets
import socket
import threading
from collections.abc import Callable, Mapping
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shiftsweep.errors import InputError, SweepError, scrub
from shiftsweep.extras import has_extra
from shiftsweep.results.report.templating import make_environment
from shiftsweep.results.store.places import locate
from shiftsweep.results.ui.catalog import Catalog
from shiftsweep.results.ui.views import VIEWS
from shiftsweep.results.ui.views.visit import Visit

DEFAULT_PORT = 8642
_HERE = Path(__file__).parent
_HEADERS = {
    # Plotly writes style attributes. No script runs but the server's own files.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "connect-src 'self'; font-src 'self'; "
    "img-src data: blob:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def serve(folder: str, port: int | None, announce: Callable[[str], None]) -> None:
    catalog, token = Catalog(locate(folder)), secrets.token_hex(16)
    with _listen(port) as listener:
        if catalog.is_one_run:  # A damaged folder is one line here, and a large one then opens at once.
            (name,) = catalog.runs
            catalog.watch(name).run.prepare()
        config = uvicorn.Config(make_app(catalog, token), log_level="warning", ws="none", timeout_graceful_shutdown=1)
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/")
        uvicorn.Server(config).run([listener])


def make_app(catalog: Catalog, token: str) -> Starlette:
    # Windows' registry often calls a script plain text, and under `nosniff` no browser would run it.
    mimetypes.add_type("text/javascript", ".js")
    pages, plotly = _Pages(catalog, f"/{token}"), files("plotly") / "package_data" / "plotly.min.js"
    routes = [
        Route("/", pages.runs),
        Route(
            "/static/plotly.js", lambda request: FileResponse(str(plotly), headers={"Cache-Control": "max-age=86400"})
        ),
        Route("/static/east-asian.ttc", _east_asian_font),
        Mount("/static", StaticFiles(directory=_HERE / "static")),
        *(Route(f"/runs/{{run}}/{path}", partial(pages.view, name)) for name, (path, _) in VIEWS.items()),
    ]
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return Starlette(routes=[Mount(f"/{token}", routes=routes)], middleware=[hosts, Middleware(_Guard, token=token)])


def _east_asian_font(request: Request) -> Response:
    """The page asks for it only if the browser has none of its own."""
    if not has_extra("cjk"):
        return Response(status_code=404)
    import noto_cjk_sans_otc

    return FileResponse(str(noto_cjk_sans_otc.FONT_PATH))


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        cause = "is in use" if error.errno == errno.EADDRINUSE else "is not open to you"
        raise InputError(f"port {port} {cause}; choose another --port, or leave it out") from error


class _Guard:
    """The token is in the path and not in a cookie, which a browser would send to every port of this machine."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app, given = self._app, scope.get("path", "").removeprefix("/").partition("/")[0]
        if scope["type"] == "http" and not secrets.compare_digest(given.encode(), self._token):
            app = PlainTextResponse(
                "Open the whole address that `shiftsweep ui` printed. Each start has a new one.", 403
            )
        await app(scope, receive, with_headers)


class _Pages:
    def __init__(self, catalog: Catalog, root: str) -> None:
        self._catalog, self._root = catalog, root
        self._lock = threading.Lock()
        self._templates = make_environment(_HERE / "templates")

    def runs(self, request: Request) -> Response:
        if self._catalog.is_one_run:
            return RedirectResponse(self._link(*self._catalog.runs))
        with self._lock:
            return self._render("runs", {"runs": self._catalog.glance(), "link": self._link})

    def view(self, name: str, request: Request) -> Response:
        run = request.path_params["run"]
        with self._lock:
            if not self._catalog.has(run):
                return self._render("fault", {"message": f"{self._catalog.folder} has no run {run!r}"}, 404)
            try:
                watched = self._catalog.watch(run)
                if request.headers.get("If-None-Match") == (tag := f'"{watched.version}"'):
                    return Response(status_code=304)
                visit = Visit(watched.run, watched.standing, self._link(run), request)
                return self._render(name, {"visit": visit, "view": name, **VIEWS[name][1](visit)}, tag=tag)
            except (InputError, SweepError, OSError) as error:
                status = 404 if isinstance(error, InputError) else 503
                return self._render("fault", {"message": scrub(str(error))}, status)

    def _link(self, run: str) -> str:
        return f"{self._root}/runs/{quote(run, safe='')}/"

    def _render(self, name: str, values: Mapping[str, Any], status: int = 200, tag: str = "") -> Response:
        shared = {"root": self._root, "catalog": self._catalog, "visit": None, "tag": tag}
        text = self._templates.get_template(f"{name}.html.j2").render({**shared, **values})
        return HTMLResponse(text.encode(errors="replace"), status, {"Cache-Control": "no-store"})
