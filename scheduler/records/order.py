"""Positions for lists that are paged both ways.

A store scans only forwards, so such a list is indexed twice: by its sort key, and by the mirror
image of that key, which sorts the other way.
"""

from scheduler.records.base import position

_PRINTABLE = "".join(map(chr, range(ord(" "), ord("~") + 1)))
_MIRROR = str.maketrans(_PRINTABLE, _PRINTABLE[::-1])

Scope = tuple[str, ...]
"""Names one list of an index."""


def directed(scope: Scope, sort_key: str = "", *, backwards: bool) -> str:
    """The sort keys of a list are positions of equally many fields, so none begins another."""
    if backwards:
        return position("b", *scope) + sort_key.translate(_MIRROR)
    return position("f", *scope) + sort_key


def both_ways(sort_key: str, *scopes: Scope) -> list[str]:
    return [directed(scope, sort_key, backwards=way) for scope in scopes for way in (False, True)]
