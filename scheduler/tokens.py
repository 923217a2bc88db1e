"""Makes, revokes and recognises tokens.

A token is `sy_ID_SECRET`. Only a hash of it is stored; with 192 random bits there is nothing for a
slow hash to protect. Every call reads its token from the store, so revoking takes effect at once.
"""

import hashlib
import hmac
import re
import secrets

from msgspec import structs

from scheduler.errors import InvalidError, NotFoundError, UnauthenticatedError
from scheduler.records.access import LATCH_KEY, Caller, Latch, Role, Token, tokens_by_age
from scheduler.records.base import Timestamp, position
from scheduler.store import Store, Transaction

LOCAL_WORKER_USER = "local-worker"
FIRST_TOKEN_ADVICE = (
    "Make the first token where the server runs: shardyard token create --role admin --user NAME"
)
_TOKEN = re.compile(r"sy_([0-9a-f]{12})_[0-9a-f]{48}")
_ALL_OR_PART_OF_A_TOKEN = re.compile(r"(sy_[0-9a-f]{12}_)[0-9a-f]+", re.IGNORECASE)
_MAX_NAME_LENGTH = 255


def create(store: Store, caller: Caller, now: Timestamp) -> str:
    """Returns the token, which cannot be had again. From now on the server requires one."""
    _check(caller)
    text, token = _new(caller, now)

    def body(tx: Transaction) -> None:
        tx.put(token)
        tx.put(tx.get(Latch, LATCH_KEY) or Latch(closed_at=now))

    store.transact(body)
    return text


def create_for_local_worker(store: Store, hostname: str, now: Timestamp) -> str:
    """A token that leaves an open server open, and takes the place of earlier ones.

    The last one stays, as the worker of a killed server may still have results to report with it.
    """
    caller = Caller(role=Role.HOST, user=LOCAL_WORKER_USER, hostname=hostname)
    text, token = _new(caller, now)
    token.for_local_worker = True
    earlier = list(store.walk(tokens_by_age, position(True)))
    store.discard([(Token, each.key) for each in earlier[:-1]])
    store.transact(lambda tx: tx.put(token))
    return text


def _check(caller: Caller) -> None:
    if caller.role is not Role.HOST and (caller.hostname or caller.clusters):
        raise InvalidError(f"Only a host token can name a host or clusters, not a {caller.role}'s.")
    names = [("user", caller.user or ""), *(("cluster", name) for name in caller.clusters)]
    if caller.hostname is not None:
        names.append(("host", caller.hostname))
    for what, name in names:
        if not (name.strip() and name.isprintable() and len(name) <= _MAX_NAME_LENGTH):
            raise InvalidError(f"The {what} must be 1 to {_MAX_NAME_LENGTH} printable characters.")


def _new(caller: Caller, now: Timestamp) -> tuple[str, Token]:
    token_id = secrets.token_hex(6)
    text = f"sy_{token_id}_{secrets.token_hex(24)}"
    caller = structs.replace(caller, token_id=token_id)
    return text, Token(id=token_id, secret_hash=_hash(text), caller=caller, created_at=now)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def listed(store: Store) -> list[Token]:
    """Oldest first, revoked ones too, and then those of the local worker."""
    return list(store.walk(tokens_by_age))


def revoke(store: Store, id_or_token: str, now: Timestamp) -> Token:
    token_id = match[1] if (match := _TOKEN.fullmatch(id_or_token)) else id_or_token

    def body(tx: Transaction) -> Token:
        token = tx.get(Token, token_id) if token_id.isalnum() and len(token_id) == 12 else None
        if token is None:
            raise NotFoundError(f'There is no token with the id "{redact(token_id)}".')
        token.revoked_at = token.revoked_at or now
        tx.put(token)
        return token

    return store.transact(body)


def authenticate(store: Store, text: str) -> Caller:
    token = store.get(Token, match[1]) if (match := _TOKEN.fullmatch(text)) else None
    if token is None or not hmac.compare_digest(token.secret_hash, _hash(text)):
        raise UnauthenticatedError("The token is not one of this server's.")
    if token.revoked_at is not None:
        raise UnauthenticatedError("The token has been revoked.")
    return token.caller


def ever_made(store: Store) -> bool:
    return store.get(Latch, LATCH_KEY) is not None


def redact(text: str) -> str:
    """Keeps the id of any token in the text, which is no secret and says which one it was."""
    return _ALL_OR_PART_OF_A_TOKEN.sub(r"\1[hidden]", text)
