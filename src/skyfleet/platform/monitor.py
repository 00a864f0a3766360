"""A replica's port for Prometheus and for health probes."""

import http.server
import socket
import threading
from http import HTTPStatus

from prometheus_client import MetricsHandler

from skyfleet.errors import SkyfleetError
from skyfleet.platform.health import Health
from skyfleet.platform.settings import Settings


def serve(settings: Settings, health: Health) -> None:
    class Handler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            verdicts = {"/readyz": health.is_ready, "/livez": health.is_alive}
            if (path := self.path.partition("?")[0]) == "/metrics":
                super().do_GET()
            elif verdicts.get(path):
                self.send_response(HTTPStatus.OK)
                self.end_headers()
            else:
                self.send_error(HTTPStatus.SERVICE_UNAVAILABLE if path in verdicts else HTTPStatus.NOT_FOUND)

    class Server(http.server.ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in settings.monitor_host else socket.AF_INET

    if settings.monitor_port:
        try:
            server = Server((settings.monitor_host, settings.monitor_port), Handler)
        except OSError as error:
            raise SkyfleetError(f"Cannot listen on SKYFLEET_MONITOR_PORT: {error.strerror}.") from None
        threading.Thread(target=server.serve_forever, daemon=True).start()
