"""The installer is the real one. The channel is a folder, whose packages only say their versions."""

import hashlib
import io
import json
import tarfile

import pytest
from rattler import Subdir

from skyfleet.errors import SkyfleetError
from skyfleet.standalone.engines import find_or_install
from skyfleet.standalone.home import Home


def package(name, version, programs):
    index = {
        "name": name,
        "version": version,
        "build": "0",
        "build_number": 0,
        "depends": [],
        "subdir": str(Subdir.current()),
    }
    files = {f"bin/{program}": f"#!/bin/sh\necho '{banner}'\n" for program, banner in programs.items()}
    paths = {"paths_version": 1, "paths": [{"_path": path, "path_type": "hardlink"} for path in files]}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
        for path, text in {
            "info/index.json": json.dumps(index),
            "info/paths.json": json.dumps(paths),
            **files,
        }.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    content = buffer.getvalue()
    return f"{name}-{version}-0.tar.bz2", content, index | {"sha256": hashlib.sha256(content).hexdigest()}


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home whose data was made by a Postgres that no machine has, with nothing on the PATH."""
    packages = [
        package("redis-server", "8.0", {"redis-server": "Redis server v=8.0.0"}),
        *(
            package("postgresql", v, dict.fromkeys(["postgres", "initdb"], f"postgres (PostgreSQL) {v}"))
            for v in ("98.1", "99.1")
        ),
    ]
    for subdir, listed in {"noarch": [], str(Subdir.current()): packages}.items():
        folder = tmp_path / "channel" / subdir
        folder.mkdir(parents=True)
        for file, content, _ in listed:
            (folder / file).write_bytes(content)
        index = {"info": {"subdir": subdir}, "packages": {file: record for file, _, record in listed}}
        (folder / "repodata.json").write_text(json.dumps(index))
    monkeypatch.setenv("SKYFLEET_CONDA_CHANNEL", (tmp_path / "channel").as_uri())
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    (tmp_path / "home/postgres/data").mkdir(parents=True)
    (tmp_path / "home/postgres/data/PG_VERSION").write_text("98\n")
    return Home(tmp_path / "home")


def test_what_is_missing_is_installed_once_at_the_version_that_the_data_needs(home):
    said = []
    engines = find_or_install(home, said.append)

    assert "98.1" in engines.postgres.read_text()
    assert engines.redis.is_relative_to(home.path)
    assert [line.split()[0] for line in said] == ["No", "Downloading"] * 2
    assert find_or_install(home, said.append) == engines
    assert len(said) == 4


def test_a_failed_install_says_what_to_do_and_is_not_taken_for_a_finished_one(home, tmp_path):
    [archive] = tmp_path.glob("channel/*/redis-server*")
    whole = archive.read_bytes()
    archive.write_bytes(whole[:50])
    with pytest.raises(SkyfleetError, match="put redis-server on the PATH"):
        find_or_install(home, print)

    archive.write_bytes(whole)
    assert "v=8" in find_or_install(home, print).redis.read_text()
