import stat

import pytest

from skyfleet.client.ssh_config import SshConfig
from skyfleet.standalone.home import Home


@pytest.fixture
def ssh(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    return SshConfig(Home(tmp_path / "my home"))


@pytest.mark.parametrize("before", [b"", b"Host a\n  User b", b"# caf\xe9\r\nHost a\r\n"])
def test_the_line_goes_first_and_the_rest_is_kept_byte_for_byte_behind_its_link(ssh, tmp_path, before):
    real = tmp_path / "dotfile"
    real.write_bytes(before)
    real.chmod(0o640)
    ssh.own.symlink_to(real)

    ssh.add_include()

    assert real.read_bytes() == ssh.include.encode() + (b"\r\n" if b"\r" in before else b"\n") + before
    assert (ssh.is_included, ssh.own.is_symlink(), stat.S_IMODE(real.stat().st_mode)) == (True, True, 0o640)


@pytest.mark.parametrize(
    ("above", "counts"),
    [
        ("Compression yes\n", True),
        ("HostName a\n", True),
        ("  host=a\n", False),
        ("Match all\n", False),
        ("# ", False),
    ],
)
def test_the_line_counts_only_above_every_block(ssh, above, counts):
    ssh.own.write_text(f"{above}{ssh.include}\n")
    assert ssh.is_included == counts
