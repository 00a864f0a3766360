import os
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from skyfleet.errors import SkyfleetError
from skyfleet.schemas.uploads import MAX_UPLOAD_BYTES


class Settings(BaseSettings):
    """A service's settings, each read from the variable `SKYFLEET_<NAME>`."""

    model_config = SettingsConfigDict(
        env_prefix="SKYFLEET_", env_ignore_empty=True, hide_input_in_errors=True
    )

    database_url: SecretStr
    redis_url: SecretStr
    # Comma-separated. The first seals; all of them open.
    encryption_keys: Annotated[list[SecretStr], NoDecode, BeforeValidator(lambda keys: keys.split(","))]
    blob_folder: Path

    # Separated as in PATH. The first that exists is the server's config.
    config_files: Annotated[
        list[Path], NoDecode, BeforeValidator(lambda paths: str(paths).split(os.pathsep) if paths else [])
    ] = []
    # Node runtimes are built here on first use. By default, a folder in the blob folder.
    runtime_folder: Path | None = None
    catalog_dir: Path | None = None
    catalog_url: str | None = None

    # One person's fleet, where a task may run a command on the server's machine.
    is_standalone: bool = False

    api_host: str = "127.0.0.1"
    api_port: int = 46580
    # A listening socket to serve instead, so that callers queue while the API restarts.
    api_socket_fd: int | None = None
    # Where the other services reach this status-refresher.
    lines_host: str = "127.0.0.1"

    max_upload_bytes: int = Field(MAX_UPLOAD_BYTES, gt=0, le=MAX_UPLOAD_BYTES)
    worker_threads: int = Field(16, gt=0)
    # How long a dead or frozen replica keeps its locks and lines.
    lease_seconds: float = Field(5, gt=0)
    survey_seconds: float = Field(5, gt=0)
    # How often disks, addresses and the like are looked at, and how long after their attempt they are left.
    sweep_seconds: float = Field(60, gt=0)
    # Tries of a step that keeps meeting a transient fault, about two seconds apart.
    step_tries: int = Field(30, gt=0)
    # How long a provider's lack of capacity or quota sends other launches elsewhere first.
    shortage_seconds: float = Field(600, ge=0)
    retry_until_up_seconds: float = Field(10, gt=0)
    # How often to look for managed jobs whose logs are past their retention.
    expiry_seconds: float = Field(60, gt=0)
    autostop_patience_seconds: float = 60
    unacknowledged_grace_seconds: float = 24 * 3600


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problems = [f"SKYFLEET_{str(found['loc'][0]).upper()}: {found['msg']}" for found in error.errors()]
        raise SkyfleetError(
            "\n".join(["The server's settings are incomplete or wrong.", *problems])
        ) from None
