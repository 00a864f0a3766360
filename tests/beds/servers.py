"""Other people's servers, from `deploy-bed`, on loopback."""

import contextlib
import socket
import ssl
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


def demands_a_certificate(host, port):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    try:
        with context.wrap_socket(socket.create_connection((host, port), timeout=10)) as connection:
            connection.recv(1)
    except ssl.SSLError as error:
        return "CERTIFICATE" in error.reason
    return False
