"""What is wrong with a task, and where."""

from collections.abc import Sequence
from dataclasses import dataclass

from skyfleet.errors import InvalidError

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    # "task.yaml:3", or the flag that gave the value.
    place: str
    key: KeyPath
    message: str

    def __str__(self) -> str:
        return ": ".join(part for part in (self.place, ".".join(map(str, self.key)), self.message) if part)


class TaskError(InvalidError):
    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class KeyedError(ValueError):
    """Raised by a check of a whole section, about one key inside it."""

    def __init__(self, key: KeyPath, message: str) -> None:
        super().__init__(f"{'.'.join(map(str, key))} {message}")
        self.key = key
        self.message = message
