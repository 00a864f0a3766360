"""Finds Postgres and Redis on this machine, or installs conda-forge's builds under the home."""

import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from skyfleet.bundle import programs
from skyfleet.standalone.home import Home

OLDEST_POSTGRES = 14
INSTALLED_POSTGRES = 17
OLDEST_REDIS = 6


@dataclass(frozen=True)
class Engines:
    postgres: Path
    redis: Path


def find_or_install(home: Home, say: Callable[[str], None]) -> Engines:
    # A data folder opens only with the major version that made it.
    made_by = home.path / "postgres/data/PG_VERSION"
    required = int(made_by.read_text()) if made_by.exists() else None

    def suits(postgres: Path) -> bool:
        major = _major_version(postgres)
        return postgres.with_name("initdb").exists() and (
            major == required if required else major >= OLDEST_POSTGRES
        )

    # Debian keeps the servers off the PATH.
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"), reverse=True)
    postgres = next(filter(suits, [*_candidates(home, "postgres"), *debian]), None)
    redis = next(
        (path for path in _candidates(home, "redis-server") if _major_version(path) >= OLDEST_REDIS), None
    )
    return Engines(
        postgres or _install(home, f"postgresql={required or INSTALLED_POSTGRES}", "postgres", say),
        redis or _install(home, "redis-server", "redis-server", say),
    )


def _candidates(home: Home, program: str) -> list[Path]:
    ours = [marker.parent / "bin" / program for marker in home.folder("engines").glob("*/installed")]
    on_path = [Path(found).resolve()] if (found := shutil.which(program)) else []
    return [path for path in ours + on_path if path.exists()]


def _major_version(program: Path) -> int:
    try:
        banner = subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout
    except OSError:
        return 0
    match = re.search(r"(?:\) |v=)(\d+)", banner)
    return int(match[1]) if match else 0


def _install(home: Home, package: str, program: str, say: Callable[[str], None]) -> Path:
    prefix = home.folder("engines") / package.replace("=", "-")
    programs.install(package, program, prefix, say)
    return prefix / "bin" / program
