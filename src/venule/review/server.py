"""The review server. It shows patients' images, so it answers only this machine, and only with the token."""

import os
import secrets
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from flask import Blueprint, Flask, Response, abort, request, send_file
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from venule.cohort import error_log
from venule.errors import StoppedError, UsageError, VenuleError
from venule.review.edit_request import ConflictError, EditRequest
from venule.review.page_data import EncodedTable, read_matched_segments
from venule.review.server_state import ServerState
from venule.store import layout
from venule.store.locks import BusyError

LOCAL_HOSTS = ("127.0.0.1", "localhost")
"""Accepted with any port, because a tunnel may change it."""
SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-WorkingGrid-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}
FORBIDDEN_PAGE = (
    "<!doctype html><title>Venule review</title><p>This address is not valid. It changes whenever the server starts: "
    "open the new address that <code>venule review</code> printed.</p>"
)
MAX_REQUEST_BYTES = 20 * 10**6


def serve_review(
    out: str | os.PathLike[str],
    *,
    port: int = 0,
    browser: bool = True,
    print_message: Callable[[str], None] = print,
) -> None:
    """Serve the review page on 127.0.0.1, until Ctrl-C.

    Args:
        out: An output directory.
        port: The TCP port. 0 chooses a free one.
        browser: Whether to open the page in the default browser.
        print_message: Receives the page's address and any notices.

    Raises:
        UsageError: `out` holds no results, or `port` is in use.
    """
    state = ServerState(Path(out).resolve(), print_message)
    try:
        server, url = create_server(state, port)
        print_message(f"Review at {url}\nEach edit is saved immediately. Ctrl-C stops the server.")
        if browser:
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.serve_forever()
    finally:
        state.close()


def create_server(state: ServerState, port: int) -> tuple[BaseWSGIServer, str]:
    """Return a server that listens on `port`, and the page's URL, which contains a new random token.

    Raises:
        UsageError: `port` is in use.
    """
    token = secrets.token_urlsafe(24)
    try:
        server = make_server(LOCAL_HOSTS[0], port, create_app(state, token), True, request_handler=_SilentHandler)
    except SystemExit:  # Werkzeug exits when it cannot bind.
        raise UsageError(f"cannot listen on port {port}: choose another") from None
    return server, f"http://{LOCAL_HOSTS[0]}:{server.port}/{token}/"


def create_app(state: ServerState, token: str) -> Flask:
    """Return the application, whose every route lies under `/token/`."""
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.json.sort_keys = False  # type: ignore[attr-defined]

    @app.before_request
    def authorise_request() -> tuple[str, int] | None:
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        host_name, separator, port = host.partition(":")
        is_local = host_name in LOCAL_HOSTS and port.isdigit() == bool(separator)
        is_same_origin = origin is None or urlsplit(origin)[:2] == ("http", host)
        has_token = secrets.compare_digest(request.path.split("/")[1].encode(), token.encode())
        return None if is_local and is_same_origin and has_token else (FORBIDDEN_PAGE, HTTPStatus.FORBIDDEN)

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(SECURITY_HEADERS)
        return response

    @app.errorhandler(Exception)
    def handle_error(error: Exception) -> tuple[dict[str, str], int]:
        match error:
            case HTTPException():
                return {"error": error.name}, error.code or HTTPStatus.BAD_REQUEST
            case OSError() | StoppedError() | BusyError():  # The page keeps such an edit, and retries it.
                return {"error": getattr(error, "strerror", None) or str(error)}, HTTPStatus.SERVICE_UNAVAILABLE
            case VenuleError():
                status = HTTPStatus.CONFLICT if isinstance(error, ConflictError) else HTTPStatus.BAD_REQUEST
                return {"error": str(error)}, status
        error_log.append_traceback(state.output_directory, "venule review", error_log.format_traceback(error))
        return {"error": error_log.describe_internal_error(error)}, HTTPStatus.INTERNAL_SERVER_ERROR

    app.register_blueprint(_create_routes(state), url_prefix=f"/{token}")
    return app


def _create_routes(state: ServerState) -> Blueprint:
    routes = Blueprint("review", __name__)

    def resolve_served_file(name: str, *suffixes: str) -> Path:
        directory = state.output_directory
        path = (directory / name).resolve() if name in state.served_files else abort(HTTPStatus.NOT_FOUND)
        is_public = path.is_relative_to(directory) and not path.is_relative_to(directory / layout.STATE_DIRECTORY)
        return path if is_public and path.suffix in suffixes and path.is_file() else abort(HTTPStatus.NOT_FOUND)

    @routes.get("/")
    def get_page() -> str:
        return state.get_page()

    @routes.get("/updates")
    def get_updates() -> dict[str, Any]:
        return state.get_updates(request.args.get("since", 0, int))

    @routes.get("/column")
    def get_column() -> list[float | None]:
        try:
            return state.get_column(request.args["table"], request.args["name"], request.args.get("generation", 0, int))
        except KeyError:
            abort(HTTPStatus.NOT_FOUND)

    @routes.get("/pairs")
    def get_pairs() -> EncodedTable:
        return state.read_pairs()

    @routes.get("/segments")
    def get_segments() -> list[dict[str, Any]]:
        return read_matched_segments(resolve_served_file(request.args["path"], ".csv"))

    @routes.get("/image")
    def get_image_detail() -> dict[str, Any]:
        with state.open_editor(request.args["key"]) as editor:
            return editor.describe_image()

    @routes.get("/vessels")
    def get_vessels() -> dict[str, Any]:
        with state.open_editor(request.args["key"]) as editor:
            return editor.describe_vessels()

    @routes.post("/edit")
    def post_edit() -> dict[str, Any]:
        return state.apply_edit(EditRequest.from_json(request.get_json()))

    @routes.post("/exclude")
    def post_exclusions() -> dict[str, Any]:
        body = request.get_json()
        if not (isinstance(body, dict) and isinstance(body.get("keys"), list)):
            raise UsageError("`keys` must be a list")
        return state.exclude_images(map(str, body["keys"]))

    @routes.get("/<path:name>")
    def get_file(name: str) -> Response:
        return send_file(resolve_served_file(name, ".png", ".jpg"))

    return routes


class _SilentHandler(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        """Log nothing, because a URL contains the token and an image's name."""
