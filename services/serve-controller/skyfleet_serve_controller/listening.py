"""Whether a balancer on this machine could listen on a port."""

import os
import socket

from skyfleet.platform.settings import Settings


def why_taken(settings: Settings, port: int) -> str | None:
    family = socket.AF_INET6 if settings.serve_host.version == 6 else socket.AF_INET
    try:
        socket.create_server((str(settings.serve_host), port), family=family).close()
    except OSError as error:
        return f"the balancer cannot listen on port {port}: {os.strerror(error.errno or 0)}"
    return None
