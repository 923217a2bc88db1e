"""The Flask app."""

from collections.abc import Callable, Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, Response, request
from werkzeug.exceptions import NotFound

from handlers import api, browsers
from handlers.errors import error_response
from handlers.routing import API_ROOT, Call, Route
from scheduler.service import Service

TRADEFED_ROOT = "/_ah/api/tradefed_cluster/v1/"


def create_app(service: Service) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.extensions["shardyard"] = service
    app.url_map.merge_slashes = False
    app.register_error_handler(Exception, error_response)
    for route in api.ROUTES:
        app.add_url_rule(
            route.path,
            f"{route.method} {route.path}",
            _flask_view(service, route),
            methods=[route.method],
            provide_automatic_options=False,
        )
    app.wsgi_app = _with_one_path_per_route(app.wsgi_app)  # type: ignore[method-assign,assignment]
    return app


def _flask_view(service: Service, route: Route) -> Callable[..., Response]:
    def view(**path_values: str) -> Response:
        http = request._get_current_object()  # type: ignore[attr-defined]
        if http.method != route.method and route.path.startswith(API_ROOT):
            raise NotFound  # Flask answers HEAD wherever it answers GET, and one GET cancels.
        browsers.require_direct_local_call(http)
        browsers.refuse_other_sites(http)
        return route.answer(Call(service, http), path_values)

    return view


def _with_one_path_per_route(app: WSGIApplication) -> WSGIApplication:
    """Both roots of the API are one, and a trailing slash means nothing."""

    def normalised(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = environ.get("PATH_INFO", "")
        if path.startswith(TRADEFED_ROOT):
            path = API_ROOT + path.removeprefix(TRADEFED_ROOT)
        environ["PATH_INFO"] = path.removesuffix("/") or "/"
        return app(environ, start_response)

    return normalised
