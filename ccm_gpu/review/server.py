"""The page's web application. It answers only requests that hold the token, and that come from the page itself."""

import re
import secrets
from pathlib import Path
from typing import Any

import numpy as np
from flask import Flask, Response, abort, render_template, request
from werkzeug.exceptions import HTTPException

from ccm_gpu.data.output import printable
from ccm_gpu.errors import UserError, require
from ccm_gpu.review.pictures import LARGEST_SIDE, card_picture, grey_levels
from ccm_gpu.review.screen import Json, Screen
from ccm_gpu.review.session import Review
from ccm_gpu.review.state import State

LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # any port, since an SSH tunnel may have its own
MOST_CARDS, LARGEST_REQUEST = 200, 16 << 20
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",  # or the browser would keep patients' images on its disk
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(review: Review, token: str) -> Flask:
    app = Flask(__name__, template_folder="static")
    app.config["MAX_CONTENT_LENGTH"] = LARGEST_REQUEST
    _add_guards(app, token)

    @app.get("/")
    def page() -> str:
        return render_template("index.html", token=token, run=printable(review.run.name))

    @app.get("/version")
    def version() -> Json:
        return {"version": review.state().version}

    @app.post("/screen")
    def screen() -> Json:
        """The cards of the images `keys`, or without those, of the next images of a list."""
        state = review.state()
        target = _field("target", str)
        shown = Screen(state, state.target(target if target in state.audit.archive.targets else None))
        count = min(_field("count", int), MOST_CARDS)
        paths = _known_paths(state, "keys") or shown.paths(
            _field("view", str), set(_known_paths(state, "seen")), count, _field("surestFirst", bool)
        )
        return {"summary": shown.summary(), "cards": shown.cards(paths), "saved": shown.saved(paths)}

    @app.post("/steps/<action>")
    def step(action: str) -> Json:
        """Save one step, and return what is then on disk for the images `keys`. Nothing here waits for learning."""
        state = review.state()
        target = state.target(_field("target", str))
        if action == "answer":
            review.answer({_path(state, key): label for key, label in _field("labels", dict).items()}, target)
        elif action == "exclude":
            review.exclude([_path(state, key) for key in _texts("chosen")])
        elif action == "reopen":
            review.reopen([_path(state, key) for key in _texts("chosen")], target)
        elif action == "merge":
            review.merge(_texts("labels"), _field("into", str), target)
        elif action == "undo":
            review.undo(min(_field("number", int), max(state.steps, default=0) + 1))
        else:
            abort(404)
        return Screen(review.state(), target).saved(_known_paths(state, "keys"))

    @app.get("/images/<key>/nearest")
    def nearest(key: str) -> list[Json]:
        state = review.state()
        return Screen(state, state.target(request.args.get("target"))).nearest(_path(state, key))

    def image(key: str) -> Path | np.ndarray:
        state = review.state()
        return state.audit.images[state.audit.rows[_path(state, key)]]

    @app.get("/images/<key>/thumbnail")
    def thumbnail(key: str) -> Response:
        return Response(card_picture(image(key)), mimetype="image/jpeg")

    @app.get("/images/<key>/pixels")
    def pixels(key: str) -> Response:
        side = min(max(request.args.get("side", LARGEST_SIDE, int), 1), LARGEST_SIDE)
        return Response(grey_levels(image(key), side), mimetype="application/octet-stream")

    return app


def _add_guards(app: Flask, token: str) -> None:
    @app.before_request
    def guard() -> None:
        host = request.headers.get("Host", "")
        if not LOOPBACK.fullmatch(host):  # a site whose name was pointed at this machine
            abort(403, "Open this page as 127.0.0.1 or localhost.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            abort(403, "Requests from other pages are refused.")
        if not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            abort(403, "Open the whole address that ccm-gpu review printed. Its token is new at each start.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(UserError)
    def refuse(error: UserError) -> Response:
        return Response(printable(str(error)), 400, mimetype="text/plain")

    @app.errorhandler(HTTPException)
    def fail(error: HTTPException) -> Response:
        return Response(error.description, error.code, mimetype="text/plain")


def _field(name: str, kind: type) -> Any:
    """A field of the request's JSON. One that is left out is empty."""
    body = request.get_json()
    require(isinstance(body, dict), "the request must be a JSON object")
    value: Any = body.get(name, kind())
    require(
        type(value) is kind and not (isinstance(value, int) and value < 0),
        f"{name} must be of the type {kind.__name__}",
    )
    return value


def _texts(name: str) -> list[str]:
    values = _field(name, list)
    require(all(isinstance(value, str) for value in values), f"{name} must be a list of texts")
    return values


def _known_paths(state: State, name: str) -> list[str]:
    return [path for key in _texts(name) if (path := state.audit.path_of_key.get(key))]


def _path(state: State, key: str) -> str:
    path = state.audit.path_of_key.get(key, "")
    if path not in state.audit.rows:
        abort(404, "This image is not in the audit, which may have been repeated without it.")
    return path
