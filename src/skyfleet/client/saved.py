"""What `api login` and `workspace use` remember."""

from pathlib import Path

from pydantic import ValidationError

from skyfleet.errors import SkyfleetError
from skyfleet.schemas.common import Reply
from skyfleet.standalone.home import Home, write_private


class Saved(Reply):
    endpoint: str | None = None
    # Both are by `Server.key`.
    tokens: dict[str, str] = {}
    workspaces: dict[str, str] = {}

    def store(self) -> None:
        _path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(_path(), self.model_dump_json(indent=2))


def load() -> Saved:
    try:
        return (
            Saved.model_validate_json(_path().read_bytes()) if _path().exists() else Saved.model_construct()
        )
    except ValidationError:
        raise SkyfleetError(f"{_path()} is damaged. Delete it, and run 'skyfleet api login'.") from None


def _path() -> Path:
    return Home.from_environment().path / "login.json"
