"""The protocol's kinds of field. Each error reads on from the name of its field."""

import json
import logging
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, NoReturn

from marshmallow import ValidationError, fields

from handlers.schemas.base import Schema, describe, deserialize
from scheduler.errors import NotFoundError

log = logging.getLogger(__name__)

MAX_INT64 = 2**63 - 1
MAX_NAME_LENGTH = 255
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_INTEGER = re.compile(r"\s*[-+]?\d{1,30}\s*", re.ASCII)
_MESSAGES: dict[str, Any] = {"required": "is missing.", "null": "is null."}


def _refuse(value: object, advice: str) -> NoReturn:
    kinds: dict[type, str] = {dict: "an object", list: "a list"}
    shown = kinds.get(type(value)) or json.dumps(value[:60] if isinstance(value, str) else value)
    raise ValidationError(f"is {shown}; {advice}.")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


class Text(fields.String):
    """With `numbers`, a number is taken as its text."""

    default_error_messages = _MESSAGES

    def __init__(self, max_length: int | None = None, *, numbers: bool = False, **options: Any):
        super().__init__(**options)
        self.max_length = max_length
        self.numbers = numbers

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> str:
        if not (isinstance(value, str) or (self.numbers and _is_number(value))):
            _refuse(value, "it must be a string")
        return self._checked(str(value))

    def _checked(self, text: str) -> str:
        if self.max_length and len(text) > self.max_length:
            raise ValidationError(f"has {len(text)} characters; the most is {self.max_length}.")
        if bad := _UNSTORABLE.search(text):
            what = "a NUL" if bad[0] == "\0" else "a lone surrogate or a byte that is not UTF-8"
            raise ValidationError(f"has {what} at character {bad.end()}.")
        return text


class Name(Text):
    """Short text, which is not blank if it is required."""

    def __init__(self, **options: Any) -> None:
        super().__init__(MAX_NAME_LENGTH, **options)

    def _checked(self, text: str) -> str:
        if self.required and not text.strip():
            raise ValidationError("is blank.")
        return super()._checked(text)


class Digest(Text):
    def _checked(self, text: str) -> str:
        if not re.fullmatch("[0-9a-f]{64}", text):
            _refuse(text, "use a SHA-256 in 64 lower-case hexadecimal digits")
        return text


class Remark(Text):
    """Text from a host, which has no way to correct it. It is mended and cut, never refused."""

    def __init__(self, cut_length: int = MAX_NAME_LENGTH, **options: Any) -> None:
        super().__init__(numbers=True, **options)
        self.cut_length = cut_length

    def _checked(self, text: str) -> str:
        text = text[: self.cut_length]
        return text if text.isprintable() else _UNSTORABLE.sub("\N{REPLACEMENT CHARACTER}", text)


class Int64(fields.Field[int]):
    """A string on the way out; a string or a number on the way in."""

    default_error_messages = _MESSAGES

    def __init__(self, least: int = 0, most: int = MAX_INT64, **options: Any) -> None:
        super().__init__(**options)
        self.least = least
        self.most = most

    def _serialize(self, value: int | None, *_: Any, **__: Any) -> str:
        return str(value)

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> int:
        if isinstance(value, str):
            is_whole = _INTEGER.fullmatch(value) is not None
        else:
            is_whole = _is_number(value) and math.isfinite(value) and value == int(value)
        if not is_whole or not self.least <= int(value) <= self.most:
            _refuse(value, f"use a whole number from {self.least} to {self.most}")
        return int(value)


class Id(Int64):
    """Of a request or a command. To a client an id is any text, so a strange one is not found."""

    def __init__(self, **options: Any) -> None:
        super().__init__(most=10**17 - 1, **options)

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> int:
        try:
            return super()._deserialize(value)
        except ValidationError:
            if not isinstance(value, str):
                raise
            raise NotFoundError(f"Nothing has the {self.name} {json.dumps(value[:60])}.") from None


class Seconds(fields.Float):
    default_error_messages = _MESSAGES

    def __init__(self, most: float = 1e15, **options: Any) -> None:
        super().__init__(**options)
        self.most = most

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> float:
        try:
            seconds = float(value) if isinstance(value, str) or _is_number(value) else math.nan
        except ValueError:
            seconds = math.nan
        if not 0 <= seconds <= self.most:
            _refuse(value, f"use a number of seconds from 0 to {self.most:g}")
        return seconds


class Flag(fields.Boolean):
    default_error_messages = _MESSAGES

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> bool:
        text = str(value).lower() if isinstance(value, str | int) else ""
        if text not in ("true", "false", "1", "0"):
            _refuse(value, "use true or false")
        return text in ("true", "1")


class Choice(fields.Field[str]):
    """A name on the way out; a name in any case, or its number, on the way in."""

    default_error_messages = _MESSAGES

    def __init__(
        self, enum: type[StrEnum], spellings: Mapping[Any, str] | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self._spellings = {member: member.value for member in enum} | dict(spellings or {})
        self._members = {str(number): member for number, member in enumerate(enum)}
        self._members |= {name: member for member, name in self._spellings.items()}
        self._members |= {member.value: member for member in enum}
        self.names = list(dict.fromkeys([*(m.value for m in enum), *self._spellings.values()]))

    def _serialize(self, value: Any, *_: Any, **__: Any) -> str:
        return self._spellings[value]

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> str:
        text = str(value).strip().upper() if isinstance(value, str | int) else ""
        if text not in self._members:
            _refuse(value, f"use one of {', '.join(self.names)}")
        return self._members[text]


class Time(fields.Field[float]):
    """UTC with no zone, and no fraction when it is zero. It is only ever sent."""

    def _serialize(self, value: Any, *_: Any, **__: Any) -> str:
        return datetime.fromtimestamp(value, UTC).replace(tzinfo=None).isoformat()


class Nested(fields.Nested):
    default_error_messages = _MESSAGES

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        return self.schema.load(value)


class Dispensable(Nested):
    """A part of an event that is dropped if it is bad, so that the rest still counts."""

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        try:
            return super()._deserialize(value)
        except ValidationError as error:
            log.warning("Ignored the %s of an event: %s", self.name, describe(error))
            return None


class List(fields.List[Any]):
    """Refuses at the first bad item. With `skip_bad`, passes over bad items instead."""

    default_error_messages = _MESSAGES

    def __init__(
        self,
        item: fields.Field[Any] | type[Schema],
        max_length: int = 10_000,
        *,
        skip_bad: bool = False,
        not_empty: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(item if isinstance(item, fields.Field) else Nested(item), **options)
        self.max_length = max_length
        self.skip_bad = skip_bad
        self.not_empty = not_empty

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> list[Any]:
        if not isinstance(value, list):
            _refuse(value, "it must be a list")
        if self.not_empty and not value:
            raise ValidationError("is empty.")
        if len(value) > self.max_length:
            raise ValidationError(f"has {len(value)} items; the most is {self.max_length}.")
        items, errors = [], {}
        for place, item in enumerate(value):
            try:
                items.append(deserialize(self.inner, item))
            except ValidationError as error:
                errors[place] = error.messages
                if not self.skip_bad:
                    raise ValidationError(errors) from None
        if errors:
            first = describe(ValidationError({self.name or "": errors}))
            log.warning("Ignored %d bad of %d items. The first: %s", len(errors), len(value), first)
        return items


class Remarks(fields.Dict):
    """An object of short texts from a host. What does not fit that shape is left out."""

    default_error_messages = _MESSAGES
    _MAX_KEYS = 100
    _KEY, _VALUE = Remark(), Remark(1024)

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> dict[str, str]:
        if not isinstance(value, dict):
            _refuse(value, "it must be an object")
        usable = [(k, v) for k, v in value.items() if isinstance(v, str) or _is_number(v)]
        return {
            self._KEY._deserialize(key): self._VALUE._deserialize(text)
            for key, text in usable[: self._MAX_KEYS]
        }
