"""Other people's servers, from `deploy-bed`, on loopback."""

import contextlib
import socket
import subprocess

from tests.beds.waiting import eventually


@contextlib.contextmanager
def serving(folder, port, *command, host="127.0.0.1", **options):
    with (folder / f"server-{port}.log").open("wb") as log:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log, **options)
    try:
        eventually(lambda: not socket.create_connection((host, port)).close(), ignoring=OSError)
        yield process
    finally:
        process.kill()
        process.wait()


def make_certificate(folder, name, subject="IP:127.0.0.1"):
    """One that signs itself. Returns its file and its key's."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj"
    files = ["-addext", f"subjectAltName={subject}", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), f"/CN={name}", *files], check=True, capture_output=True)
    return certificate, key
