"""Column types."""

from enum import StrEnum
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import Dialect, Enum, TypeDecorator
from sqlalchemy.dialects.postgresql import JSONB

JSON_VERSION = 1

Value = TypeVar("Value")


class Versioned(TypeDecorator[Value], Generic[Value]):
    """A typed value, stored as `{"version": 1, "value": ...}`. Assign a new one to change it."""

    impl = JSONB(none_as_null=True)
    cache_ok = True

    def __init__(self, shape: Any) -> None:
        super().__init__()
        self.shape = shape
        self._adapter: TypeAdapter[Value] = TypeAdapter(shape)

    def process_bind_param(self, value: Value | None, dialect: Dialect) -> dict[str, Any] | None:
        if value is None:
            return None
        return {"version": JSON_VERSION, "value": self._adapter.dump_python(value, mode="json")}

    def process_result_value(self, value: dict[str, Any] | None, dialect: Dialect) -> Value | None:
        if value is None:
            return None
        if value["version"] > JSON_VERSION:
            raise ValueError(f"this row was written by a later Skyfleet, in format {value['version']}")
        return self._adapter.validate_python(value["value"])


def words(choices: type[StrEnum]) -> Enum:
    """Stored as text, so that a new choice needs no migration."""
    return Enum(choices, native_enum=False, length=32, values_callable=lambda _: [c.value for c in choices])
