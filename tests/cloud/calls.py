"""Watches, and can spoil, the calls that a store makes to Datastore, at the client's channel."""

from typing import Any, NamedTuple

import grpc


class Call(NamedTuple):
    method: str
    request: Any
    response: Any
    timeout_seconds: float | None

    @property
    def entities_read(self):
        """As Datastore bills them: a missing key is a read, and so is a query that finds none."""
        if self.method == "Lookup":
            return len(self.response.found) + len(self.response.missing)
        return max(len(self.response.batch.entity_results), 1) if self.method == "RunQuery" else 0

    @property
    def entities_written(self):
        return len(self.request.mutations) if self.method == "Commit" else 0


class _FaultError(grpc.RpcError):
    def __init__(self, code):
        self.code, self.details = lambda: code, lambda: "A test asked for it"

    def result(self):
        raise self


class Calls(grpc.UnaryUnaryClientInterceptor):
    def __init__(self):
        self.made = []
        self._faults = []

    def take(self):
        made, self.made = self.made, []
        return made

    def fail(self, method, code, times=1, *, after_it_is_done=False):
        self._faults += [(method, code, after_it_is_done)] * times

    def intercept_unary_unary(self, continuation, details, request):
        method = details.method.rpartition("/")[2]
        if self._faults and self._faults[0][0] == method:
            _, code, after_it_is_done = self._faults.pop(0)
            if after_it_is_done:
                continuation(details, request).result()
            self.made.append(Call(method, request, None, details.timeout))
            return _FaultError(code)
        outcome = continuation(details, request)
        response = None if outcome.exception() else outcome.result()
        self.made.append(Call(method, request, response, details.timeout))
        return outcome
