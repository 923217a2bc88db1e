"""Declares routes, and does for all of them what the protocol's conventions ask.

Path, query and body merge into one message, which a schema checks and a view takes as keyword
arguments. What the view returns goes out through another schema.
"""

import select
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

from flask import Request, Response
from marshmallow import ValidationError, fields

from handlers import bodies
from handlers.errors import InvalidParameterError, json_response
from handlers.schemas.base import Schema, describe
from scheduler.errors import InvalidError
from scheduler.service import Service

API_ROOT = "/api/v1/"
View = TypeVar("View", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    service: Service
    http: Request

    def is_connected(self) -> bool:
        """A client sends nothing while it waits, so a readable socket is a closed one."""
        connection = self.http.environ.get("gunicorn.socket")
        if connection is None:
            return True
        poller = select.poll()
        poller.register(connection, select.POLLIN)
        return not poller.poll(0)


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    view: Callable[..., Any]
    takes: Schema
    gives: Schema | None
    raw_body: bool

    def answer(self, call: Call, path_values: dict[str, str]) -> Response:
        result = self.view(call, **self._message(call, path_values))
        if isinstance(result, Response):
            return result
        if result is None or self.gives is None:
            response = Response(status=HTTPStatus.NO_CONTENT)
            del response.headers["Content-Type"]
            return response
        return json_response(self.gives.dump(result))

    def _message(self, call: Call, path_values: dict[str, str]) -> dict[str, Any]:
        body = {}
        if self.method != "GET" and not self.raw_body:
            body = bodies.read_json(call.http, call.service.settings)
            if not isinstance(body, dict):
                raise InvalidError("The body must be a JSON object.")
            body = {name: value for name, value in body.items() if value is not None}
        in_url = self._query(call.http) | path_values
        try:
            return dict(self.takes.load(in_url | body))
        except ValidationError as error:
            name = next(iter(error.messages_dict))
            kind = InvalidParameterError if name in in_url.keys() - body.keys() else InvalidError
            raise kind(describe(error)) from None

    def _query(self, http: Request) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if http.query_string:
            for name, values in http.args.lists():
                given = [value for value in values if value]
                if given and (field := self.takes.load_fields.get(name)):
                    found[name] = given if isinstance(field, fields.List) else given[-1]
        return found


ROUTES: list[Route] = []


def route(
    method: str,
    path: str,
    *,
    takes: type[Schema] = Schema,
    gives: type[Schema] | None = None,
    raw_body: bool = False,
) -> Callable[[View], View]:
    """A path without a leading slash is under the API's root."""

    def declare(view: View) -> View:
        full_path = path if path.startswith("/") else API_ROOT + path
        ROUTES.append(Route(method, full_path, view, takes(), gives() if gives else None, raw_body))
        return view

    return declare
