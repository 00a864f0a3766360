"""What a provider keeps in the database for its account, encrypted. Every replica sees the same."""

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar
from uuid import UUID

from pydantic import BaseModel

Record = TypeVar("Record", bound=BaseModel)


class Records(Protocol):
    account_id: UUID

    def keys(self, prefix: str) -> list[str]: ...

    def read(self, prefix: str) -> dict[str, Any]: ...

    def add(self, key: str, value: Any, scope: str | None) -> Any:
        """Returns the value that stands, which is the earlier one if the key is taken."""

    def change(self, key: str, change: Callable[[Any], Any]) -> Any:
        """Under a lock. Returns the new value, or None if there is no such key."""

    def remove(self, key: str) -> None: ...


class Shelf(Generic[Record]):
    """The records of one shape. A scope is listed for as long as a shelf that names it holds any."""

    def __init__(self, records: Records, shape: type[Record], prefix: str, scope: str | None = None) -> None:
        self._records, self._shape, self._prefix, self._scope = records, shape, prefix, scope

    def all(self) -> dict[str, Record]:
        found = self._records.read(self._prefix)
        return {key.removeprefix(self._prefix): self._shape.model_validate(found[key]) for key in found}

    def names(self) -> list[str]:
        return [key.removeprefix(self._prefix) for key in self._records.keys(self._prefix)]

    def get(self, name: str) -> Record | None:
        value = self._records.read(self._prefix + name).get(self._prefix + name)
        return None if value is None else self._shape.model_validate(value)

    def add(self, name: str, record: Record) -> Record:
        value = self._records.add(self._prefix + name, record.model_dump(mode="json"), self._scope)
        return self._shape.model_validate(value)

    def update(self, name: str, **fields: Any) -> Record | None:
        """Never brings back a record that has been removed."""

        def change(value: Any) -> Any:
            return self._shape.model_validate(value).model_copy(update=fields).model_dump(mode="json")

        value = self._records.change(self._prefix + name, change)
        return None if value is None else self._shape.model_validate(value)

    def remove(self, name: str) -> None:
        self._records.remove(self._prefix + name)
