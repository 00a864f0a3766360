import subprocess

from tests.beds.engines import REPOSITORY


def test_the_committed_protocol_code_is_fresh(tmp_path):
    subprocess.run(["make", "--silent", "proto", f"PROTO_OUT={tmp_path}"], cwd=REPOSITORY, check=True)
    fresh = {path.name: path.read_text() for path in (tmp_path / "skyfleet_proto").iterdir()}
    committed = {path.name: path.read_text() for path in (REPOSITORY / "proto/skyfleet_proto").glob("*_pb2*")}
    assert fresh == committed, "run 'make proto'"
