import os
import random
import subprocess

import pytest

from skyfleet.client import packing
from skyfleet.client.selection import select
from skyfleet.errors import InvalidError


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())


def files_of(root):
    return {entry.name for entry in select(root) if not entry.path.is_dir()}


def git(root, *arguments):
    alone = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "XDG_CONFIG_HOME": os.devnull}
    return subprocess.run(
        ["git", *arguments], cwd=root, env=alone, check=True, capture_output=True, text=True
    ).stdout


@pytest.mark.parametrize("seed", range(100))
def test_the_matcher_agrees_with_git(tmp_path, seed):
    choose = random.Random(seed)
    folders = ["", "a/", "b/", "a/b/", "a/a/", "b/a/b/"]
    patterns = [
        "a",
        "b/",
        "/a",
        "a/b",
        "*.py",
        "x.*",
        "**/b",
        "a/**",
        "a/*",
        "*",
        "*/",
        "/x.py",
        "a/**/y.txt",
        "[xy].txt",
    ]

    def rules():
        return "\n".join(
            choose.choice(["", "", "!"]) + choose.choice(patterns) for _ in range(choose.randint(1, 4))
        )

    git(tmp_path, "init", "--quiet", "--template=")
    write(tmp_path, {folder + file: "" for folder in folders for file in ("x.py", "y.txt")})
    write(
        tmp_path,
        {f"{folder}.gitignore": rules() for folder in choose.sample(folders, 2)}
        | {".git/info/exclude": rules()},
    )

    ours = {name for name in files_of(tmp_path) if not name.startswith(".git/")}
    assert ours == set(git(tmp_path, "ls-files", "--others", "--exclude-standard").split())


def test_a_skyignore_replaces_gits_rules_and_takes_negation(tmp_path):
    skyignore = "\ufeff# notes\r\n*.json\r\n!keep.json\r\n/data  \r\n.*ignore\r\n"
    names = ["a.json", "keep.json", "data/x", "deep/data/x", "deep/b.json", "built.o"]
    write(tmp_path, dict.fromkeys(names, "") | {".skyignore": skyignore, ".gitignore": "*.o"})
    assert files_of(tmp_path) == {"keep.json", "deep/data/x", "built.o"}


def test_git_itself_is_uploaded_whole(tmp_path):
    write(tmp_path, {".gitignore": "logs\n.*", ".git/logs/HEAD": "", "logs/run": ""})
    assert files_of(tmp_path) == {".git/logs/HEAD"}


def test_a_repositorys_rules_reach_a_folder_inside_it_unless_they_ignore_that_folder(tmp_path):
    write(
        tmp_path,
        {
            ".git/HEAD": "",
            ".gitignore": ".env\ndata/",
            "app/.env": "",
            "app/main.py": "",
            "data/set/.env": "",
        },
    )
    assert files_of(tmp_path / "app") == {"main.py"}
    assert files_of(tmp_path / "data/set") == {".env"}


def test_an_ignore_file_that_cannot_be_read_stops_the_upload(tmp_path):
    write(tmp_path, {".skyignore": ".env".encode("utf-16")})
    with pytest.raises(InvalidError, match="UTF-8"):
        files_of(tmp_path)


def test_archives_depend_on_content_and_mode_and_not_on_time_or_place(tmp_path):
    def digests(root):
        return [packing.pack(entries).digest for entries in packing.group(select(root))]

    for copy in ("one", "two"):
        write(tmp_path / copy, {"a": "same", "folder/" + "long" * 50: "same"})
    os.utime(tmp_path / "two/a", (0, 0))
    assert digests(tmp_path / "one") == digests(tmp_path / "two")
    (tmp_path / "two/a").chmod(0o755)
    assert digests(tmp_path / "one") != digests(tmp_path / "two")
