"""The application: its routes, the headers of every answer, and how errors end."""

import logging
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.sessions import SessionMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cbir_node import __version__
from cbir_node.errors import NotFound, Refused, Unavailable
from cbir_node.logs import where
from cbir_node.services.access.throttle import Throttle
from cbir_node.services.hashes import keyed_hash
from cbir_node.services.node import Node
from cbir_node.web import api, history, login, marking, monitoring, pages
from cbir_node.web.access import is_from_proxy
from cbir_node.web.rendering import render
from cbir_node.web.static_files import STATIC_ADDRESS, STATIC_FOLDER

log = logging.getLogger(__name__)

_MOST_BODY_BYTES = 64 * 1024
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",  # an address may hold an accession
    "X-Content-Type-Options": "nosniff",
}
_DESCRIPTION = (
    "Similar prior cases for a study. The results are unverified decision support, not a diagnosis."
)


def create_app(node: Node) -> FastAPI:
    app = FastAPI(title="cbir-node", version=__version__, description=_DESCRIPTION, openapi_url=None)
    app.state.node, app.state.throttle = node, Throttle(node.now)
    for routes in (login, monitoring, pages, marking, api, history):
        app.include_router(routes.router)
    app.mount(STATIC_ADDRESS, StaticFiles(directory=STATIC_FOLDER))
    for kind in (HTTPException, RequestValidationError, Refused, Unavailable, FileNotFoundError):
        app.add_exception_handler(kind, _explain)
    # Cookies know no ports, so each node on a host has its own name for one.
    cookie = f"cbir_node_{node.settings.web.port}"
    app.add_middleware(SessionMiddleware, keyed_hash(node, "session cookie"), cookie, max_age=None)
    app.add_middleware(_Guard)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status, detail = 422, " ".join(f"{one['loc'][-1]}: {one['msg']}." for one in error.errors())
    elif isinstance(error, FileNotFoundError):
        status, detail = 404, "Those images have just been replaced or deleted. Load the page again."
    else:
        status = 404 if isinstance(error, NotFound) else 409 if isinstance(error, Refused) else 503
        detail = str(error)
    if request.url.path == "/health":
        return JSONResponse({"status": "unavailable"}, status)
    if request.url.path.startswith(("/api/", "/logout", "/session")):
        return JSONResponse({"detail": detail}, status, headers)
    if status == 401:
        target = f"{request.url.path}?{request.url.query}".rstrip("?")
        return RedirectResponse(f"/login?{urlencode({'next': target})}", 303)
    return render(request, "problem.html", status, detail=detail)


class _Guard:
    """Keeps answers out of caches and frames, large bodies out of memory, and messages out of the log."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request, has_begun, received = Request(scope), False, 0

        async def bounded_receive() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > _MOST_BODY_BYTES:
                raise HTTPException(413, f"A request may hold {_MOST_BODY_BYTES} bytes.")
            return message

        async def guarded_send(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun = True
                _add_headers(request, message["status"], MutableHeaders(scope=message))
            await send(message)

        try:
            await self._app(scope, bounded_receive, guarded_send)
        except Exception as error:  # noqa: BLE001 - the server would log its message, which may name a patient
            log.error("A request failed: %s", where(error))
            if not has_begun:
                answer = PlainTextResponse("The node met an internal error. Its log shows where.", 500)
                await answer(scope, receive, guarded_send)


def _add_headers(request: Request, status: int, headers: MutableHeaders) -> None:
    headers.update(_HEADERS)
    is_static = request.url.path.startswith(STATIC_ADDRESS) and status < 400
    headers["Cache-Control"] = "private, max-age=31536000, immutable" if is_static else "no-store"
    scheme = request.headers.get("X-Forwarded-Proto") if is_from_proxy(request) else None
    if "Set-Cookie" in headers and (scheme or request.url.scheme) == "https":
        headers["Set-Cookie"] += "; secure"
