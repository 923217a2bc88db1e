"""Stands between ndb and the network, to do what ndb has no option for.

- Every call has a deadline. ndb gives none to a transaction's begin, commit and rollback.
- A transaction begins in its first lookup, or in its commit if it reads nothing. That is a round
  trip fewer, and the API offers it for that purpose. The Firestore emulator never frees the locks
  of such a lookup, so there a transaction `begins_apart`, in a call of its own.
- Failures leave as the scheduler's errors. ndb does not know them, so it repeats nothing by itself.
"""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import grpc
from google.cloud.datastore_v1 import types
from google.cloud.datastore_v1.services.datastore.transports import DatastoreGrpcTransport

from scheduler.errors import ContentionError, UnavailableError

_TIMEOUT_SECONDS = 10
_SECONDS_PER_BYTE_SENT = 10 / 1_000_000

_READ_WRITE = types.TransactionOptions(read_write={})
_PASSING_CODES = {
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.UNKNOWN,
}

_Metadata: TypeAlias = Sequence[tuple[str, str]]


class InterruptedCallError(UnavailableError):
    """Another try may well succeed. If the call was a commit, this one may have too."""


class _Method(NamedTuple):
    """ndb asks for a future. The store has one call in flight at a time, so it is a done one."""

    call: Callable[[Any, _Metadata], Any]

    def future(self, request: Any, timeout: None, metadata: _Metadata) -> Future[Any]:
        done: Future[Any] = Future()
        done.set_result(self.call(request, metadata))
        return done


class Stub:
    """Takes the place of `ndb.Client.stub`. Safe to share between threads."""

    def __init__(self, channel: grpc.Channel, *, begins_apart: bool) -> None:
        self._begins_apart = begins_apart
        self._transport = DatastoreGrpcTransport(channel=channel)
        self._begun: dict[bytes, bytes] = {}
        """Datastore's id of each open transaction, by the one that ndb was given."""
        self.run_query = _Method(lambda *call: _send(self._transport.run_query, *call))
        self.begin_transaction = _Method(self._begin_transaction)
        self.lookup = _Method(self._lookup)
        self.commit = _Method(self._commit)
        self.rollback = _Method(self._rollback)

    def _begin_transaction(
        self, request: types.BeginTransactionRequest, metadata: _Metadata
    ) -> Any:
        alias = uuid.uuid4().bytes
        if self._begins_apart:
            begun = _send(self._transport.begin_transaction, request, metadata)
            self._begun[alias] = begun.transaction
        return types.BeginTransactionResponse(transaction=alias)

    def _lookup(self, request: types.LookupRequest, metadata: _Metadata) -> Any:
        alias = request.read_options.transaction
        if alias in self._begun:
            request.read_options.transaction = self._begun[alias]
        elif alias:
            request.read_options.new_transaction = _READ_WRITE
        response = _send(self._transport.lookup, request, metadata, takes_locks=bool(alias))
        if alias:
            self._begun.setdefault(alias, response.transaction)
        return response

    def _commit(self, request: types.CommitRequest, metadata: _Metadata) -> Any:
        alias = request.transaction
        if alias in self._begun:
            request.transaction = self._begun[alias]
        elif not request.mutations:
            return types.CommitResponse()
        elif alias:
            request.single_use_transaction = _READ_WRITE
        response = _send(self._transport.commit, request, metadata, takes_locks=bool(alias))
        self._begun.pop(alias, None)
        return response

    def _rollback(self, request: types.RollbackRequest, metadata: _Metadata) -> Any:
        """It only frees locks early, so its failure must not hide the one that led to it."""
        if transaction := self._begun.pop(request.transaction, None):
            request.transaction = transaction
            with suppress(UnavailableError):
                _send(self._transport.rollback, request, metadata)
        return types.RollbackResponse()


def _send(
    method: Callable[..., Any], request: Any, metadata: _Metadata, *, takes_locks: bool = False
) -> Any:
    size_bytes = type(request).pb(request).ByteSize()
    timeout_seconds = _TIMEOUT_SECONDS + size_bytes * _SECONDS_PER_BYTE_SENT
    try:
        return method(request, timeout=timeout_seconds, metadata=metadata)
    except grpc.RpcError as error:
        code, details = error.code(), (error.details() or "").rstrip(".")
        message = f"Datastore answered {code.name}: {details}."
        # Datastore may keep a call waiting for a lock for longer than its deadline.
        if code is grpc.StatusCode.ABORTED or (
            takes_locks and code is grpc.StatusCode.DEADLINE_EXCEEDED
        ):
            raise ContentionError(message) from error
        has_expired = code is grpc.StatusCode.INVALID_ARGUMENT and "transaction" in details.lower()
        if code in _PASSING_CODES or has_expired:
            raise InterruptedCallError(message) from error
        raise UnavailableError(message) from error
