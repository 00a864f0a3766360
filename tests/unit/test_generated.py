import subprocess

from skyfleet.bundle import lock
from tests.beds.engines import REPOSITORY


def test_the_committed_protocol_code_is_fresh(tmp_path):
    subprocess.run(["make", "--silent", "proto", f"PROTO_OUT={tmp_path}"], cwd=REPOSITORY, check=True)
    fresh = {path.name: path.read_text() for path in (tmp_path / "skyfleet_proto").iterdir()}
    committed = {path.name: path.read_text() for path in (REPOSITORY / "proto/skyfleet_proto").glob("*_pb2*")}
    assert fresh == committed, "run 'make proto'"


def test_the_node_runtime_has_the_libraries_that_the_server_is_locked_to():
    for architecture in lock.PLATFORMS:
        locked = [download for download in lock.downloads(architecture) if download["url"].endswith(".whl")]
        assert locked == lock.wheels(REPOSITORY / "uv.lock", architecture), "run 'make runtime-lock'"
