"""The base of all schemas: null and unknown fields are ignored, and absent values are left out."""

from collections.abc import Mapping
from typing import Any

import marshmallow
import msgspec
from marshmallow import EXCLUDE, ValidationError, missing


class Schema(marshmallow.Schema):
    error_messages = {"type": "must be an object."}  # noqa: RUF012

    class Meta:
        unknown = EXCLUDE
        register = False

    def load(self, data: Any, **options: Any) -> Any:
        if not isinstance(data, dict):
            return super().load(data, **options)
        if any(self._hooks.values()):
            given = {name: value for name, value in data.items() if value is not None}
            return super().load(given, **options)
        # Most fields are absent, and marshmallow spends as long on those as on the others.
        loaded = {}
        for name, field in self.load_fields.items():
            value = data.get(name)
            if value is not None or field.required:
                try:
                    loaded[field.attribute or name] = deserialize(field, value)
                except ValidationError as error:
                    raise ValidationError({name: error.messages}) from None
        return loaded

    def flatten(self, source: Any) -> Mapping[str, Any]:
        """What to send, by field name or attribute. Override it where that is not just a copy."""
        return source if isinstance(source, Mapping) else msgspec.structs.asdict(source)

    def dump(self, obj: Any, *, many: bool | None = None) -> dict[str, Any]:
        # Most fields are absent. Skipping them first is several times faster than a hook after.
        values = self.flatten(obj)
        return {
            name: field._serialize(value, name, obj)
            for name, field in self.dump_fields.items()
            if (value := values.get(field.attribute or name)) is not None
            and not (isinstance(value, list | tuple) and not value)
        }


def deserialize(field: marshmallow.fields.Field[Any], value: Any) -> Any:
    """As `field.deserialize`, at half the cost where the field's own method does all the checks."""
    if value is None:
        return field.deserialize(missing if field.required else None)
    return field.deserialize(value) if field.validators else field._deserialize(value, None, None)


def describe(error: ValidationError) -> str:
    """The first thing wrong, as a sentence that starts with the path of its field."""
    path, messages = "", error.messages
    while isinstance(messages, dict):
        key, messages = next(iter(messages.items()))
        if isinstance(key, int):
            path += f"[{key}]"
        elif key != marshmallow.exceptions.SCHEMA:
            path += f".{key}"
    return f"{path.removeprefix('.') or 'The message'} {messages[0]}"
