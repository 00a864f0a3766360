import hashlib
import io
import os
import stat
import tarfile
import uuid
from pathlib import Path

import pytest

from skyfleet.providers.local.machine import has_mount_namespaces

needs_namespaces = pytest.mark.skipif(
    not has_mount_namespaces() and not os.environ.get("CI"), reason="this system gives no mount namespaces"
)


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(content)


def archive(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            tar.addfile(member)
    return buffer.getvalue()


def put(fleet, content):
    return fleet.http.put(f"/v1/uploads/{hashlib.sha256(content).hexdigest()}", content=content)


def test_a_workdir_reaches_every_node_with_its_modes_and_links(fleet, name, tmp_path):
    write(tmp_path, {"run.sh": "echo hi", "a b/ü $x.txt": "odd", "big.ckpt": "", ".gitignore": "*.ckpt\n"})
    (tmp_path / "run.sh").chmod(0o750)
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("a b/")
    (tmp_path / "dangling").symlink_to("/no/such/place")
    os.mkfifo(tmp_path / "pipe")

    fleet.cli("launch", "-y", "-c", name, "--num-nodes", 2, "--workdir", ".", "./run.sh", cwd=tmp_path)

    assert len(fleet.nodes(name)) == 2
    for node in fleet.nodes(name):
        copy = node / "home/sky_workdir"
        assert {path.name for path in copy.iterdir()} == {
            "run.sh",
            "a b",
            ".gitignore",
            "empty",
            "link",
            "dangling",
        }
        assert stat.S_IMODE((copy / "run.sh").stat().st_mode) == 0o750
        assert (copy / "link").is_symlink()
        assert (copy / "link/ü $x.txt").read_text() == "odd"
        assert (copy / "dangling").readlink() == Path("/no/such/place")


def test_an_unchanged_workdir_sends_nothing_and_a_changed_file_sends_little(fleet, pair, tmp_path):
    write(tmp_path, {f"many/file{n}.py": f"{uuid.uuid4()}" for n in range(3000)})

    def uploaded_by(command):
        before = fleet.sql("SELECT coalesce(sum(size), 0) FROM uploads")[0][0]
        ran = fleet.cli("exec", pair, "--workdir", tmp_path, command)
        return fleet.sql("SELECT sum(size) FROM uploads")[0][0] - before, ran

    whole, _ = uploaded_by("echo spoiled > many/file1.py; touch -d 2020-01-01 many/file2.py")
    (tmp_path / "many/file3.py").touch()
    nothing, ran = uploaded_by("cat many/file1.py; echo; date -r many/file2.py +%Y")
    assert nothing == 0
    assert "Uploading" not in ran.err
    assert "Copying" not in ran.err
    assert (tmp_path / "many/file1.py").read_text() in ran.out
    assert ran.out.endswith("2020\n")

    (tmp_path / "many/file7.py").write_text("changed")
    part, ran = uploaded_by("cat many/file7.py")
    assert 0 < part < whole / 2
    assert "changed" in ran.out


def test_file_mounts_land_under_the_nodes_home_and_exec_leaves_them(fleet, name, tmp_path):
    task = """
    envs: {V: v1}
    file_mounts: {'~/.config/${V}.txt': one.txt, data: folder}
    run: cat ~/.config/v1.txt data/two.txt
    """
    write(tmp_path, {"one.txt": "one ", "folder/two.txt": "two", "task.yaml": task})
    assert "one two" in fleet.cli("launch", "-y", "-c", name, "task.yaml", cwd=tmp_path).out

    write(tmp_path, {"one.txt": "changed "})
    ran = fleet.cli("exec", name, "task.yaml", cwd=tmp_path)
    assert "one two" in ran.out
    assert "file_mounts: is ignored by exec" in ran.err
    assert "one two" in fleet.cli("launch", "-c", name, "--fast", "task.yaml", cwd=tmp_path).out
    assert "changed two" in fleet.cli("launch", "-c", name, "task.yaml", cwd=tmp_path).out


@needs_namespaces
def test_an_absolute_mount_is_private_to_each_node(fleet, name, tmp_path):
    new_root = Path(f"/skyfleet-test-{uuid.uuid4().hex}")
    mine = tmp_path / "mine"
    task = f"""
    num_nodes: 2
    file_mounts: {{{new_root}/data: source, {mine}/shadowed.txt: source/a.txt}}
    setup: echo "node $SKYPILOT_SETUP_NODE_RANK" > {new_root}/data/written
    run: cat {new_root}/data/* {mine}/shadowed.txt {mine}/beside.txt; echo spoiled > {mine}/shadowed.txt
    """
    write(
        tmp_path,
        {
            "source/a.txt": "sent\n",
            "mine/shadowed.txt": "mine\n",
            "mine/beside.txt": "beside\n",
            "t.yaml": task,
        },
    )

    fleet.cli("launch", "-y", "-c", name, "t.yaml", cwd=tmp_path)

    assert fleet.logs(name, 1)[1] == {
        "0-head": b"sent\nnode 0\nsent\nbeside\n",
        "1-worker1": b"sent\nnode 1\nsent\nbeside\n",
    }
    fleet.do("down", name)
    assert not new_root.exists()
    assert {path.name: path.read_text() for path in mine.iterdir()} == {
        "shadowed.txt": "mine\n",
        "beside.txt": "beside\n",
    }
    assert [path.name for path in (tmp_path / "source").iterdir()] == ["a.txt"]


@needs_namespaces
def test_a_mount_that_would_hide_the_node_is_refused_by_name(fleet, name, tmp_path):
    write(tmp_path, {"t.yaml": f"file_mounts: {{{fleet.folder}: .}}"})
    assert (
        f"a mount at {fleet.folder} would hide"
        in fleet.cli("launch", "-y", "-c", name, "t.yaml", cwd=tmp_path, expect=1).err
    )
    fleet.assert_nothing_left(name)


def test_a_mount_never_writes_through_a_link(fleet, name, tmp_path):
    write(
        tmp_path,
        {"mine/precious": "mine", "new": "new", "t.yaml": "workdir: work\nfile_mounts: {out/precious: new}"},
    )
    (tmp_path / "work").mkdir()
    (tmp_path / "work/out").symlink_to(tmp_path / "mine")

    fleet.cli("launch", "-y", "-c", name, "t.yaml", cwd=tmp_path)

    assert (tmp_path / "mine/precious").read_text() == "mine"
    assert fleet.output(name, "cat out/precious") == "new"


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        ([("../outside", tarfile.REGTYPE, "")], "leads outside"),
        ([("/etc/outside", tarfile.REGTYPE, "")], "leads outside"),
        ([("a", tarfile.SYMTYPE, "/etc"), ("a/outside", tarfile.REGTYPE, "")], "leads outside"),
        ([("a", tarfile.LNKTYPE, "/etc/passwd")], "not a file"),
        ([("a", tarfile.CHRTYPE, "")], "not a file"),
        ([("a" * 100_000, tarfile.REGTYPE, "")], "header over the limit"),
    ],
)
def test_an_archive_that_could_escape_is_refused_and_not_kept(fleet, members, complaint):
    content = archive(*members)
    reply = put(fleet, content)
    assert reply.status_code == 422
    assert complaint in reply.json()["detail"]
    assert fleet.sql("SELECT 1 FROM uploads WHERE digest = %s", hashlib.sha256(content).hexdigest()) == []


def test_an_upload_must_be_the_tar_that_its_digest_names(fleet):
    assert put(fleet, b"not a tar").status_code == 422
    assert "SHA-256" in fleet.http.put(f"/v1/uploads/{'0' * 64}", content=archive()).json()["detail"]
    launch = fleet.http.post("/v1/clusters/nowhere/launch", json={"task": {}, "workdir": ["0" * 64]})
    assert "has not been uploaded" in launch.json()["detail"]


@pytest.mark.parametrize(("size", "limit"), [(60_000_000, "limit of 50,000,000"), (2**40, "limit of 10 GiB")])
def test_an_upload_over_a_limit_is_refused(fleet, name, tmp_path, size, limit):
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(size)
    ran = fleet.cli("launch", "-y", "-c", name, "--workdir", tmp_path, "true", expect=1)
    assert limit in ran.err
    assert ".skyignore" in ran.err
    assert fleet.client.clusters([name]) == []


def test_the_server_counts_bytes_whatever_the_client_declares(fleet):
    endless = (bytes(2**20) for _ in range(60))
    assert fleet.http.put(f"/v1/uploads/{'0' * 64}", content=endless).status_code == 413


def test_the_fleets_own_home_is_never_uploaded(fleet, name, tmp_path):
    write(tmp_path, {"main.py": "", "state/credentials.json": ""})
    ran = fleet.cli(
        "launch", "-y", "-c", name, "--workdir", ".", "ls", cwd=tmp_path, env={"SKYFLEET_HOME": "state"}
    )
    assert "main.py" in ran.out
    assert "state" not in ran.out


def test_a_folder_that_became_a_link_is_replaced_only_if_that_loses_nothing(fleet, name, tmp_path):
    (tmp_path / "out").mkdir()
    fleet.cli("launch", "-y", "-c", name, "--workdir", tmp_path, "touch out/result")
    (tmp_path / "out").rmdir()
    (tmp_path / "out").symlink_to("elsewhere")
    assert (
        "out is a folder on the node" in fleet.cli("exec", name, "--workdir", tmp_path, "true", expect=1).err
    )
    fleet.output(name, "rm out/result")
    assert "elsewhere" in fleet.cli("exec", name, "--workdir", tmp_path, "readlink out").out
