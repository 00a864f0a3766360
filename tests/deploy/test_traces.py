"""Traces into the OpenTelemetry Collector's own OTLP receiver, as otel-tui embeds it and shows them."""

import fcntl
import os
import pty
import struct
import termios
import threading

from tests.beds.cli import Cli
from tests.beds.engines import free_port
from tests.beds.servers import serving
from tests.beds.waiting import eventually


def test_the_collector_accepts_the_spans_of_each_part_of_a_launch(running_fleet, tmp_path):
    port, screen = free_port(), bytearray()
    ours, its = pty.openpty()
    fcntl.ioctl(its, termios.TIOCSWINSZ, struct.pack("4H", 200, 300, 0, 0))

    def watch():
        while True:  # or it would block, once the terminal is full
            screen.extend(os.read(ours, 2**16))

    threading.Thread(target=watch, daemon=True).start()
    command = [
        "setsid",
        "--ctty",
        "otel-tui",
        "--disable-internal-metrics",
        "--host",
        "127.0.0.1",
        "--http",
        port,
        "--grpc",
        free_port(),
    ]
    exporting = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "OTEL_BSP_SCHEDULE_DELAY": "100"}
    with (
        serving(tmp_path, port, *command, stdin=its, env=os.environ | {"TERM": "xterm"}),
        running_fleet(environment=exporting) as fleet,
    ):
        Cli(fleet.cli.environment | exporting, forks=True)("launch", "-y", "-c", "traced", "true")

        for part in (b"cli", b"api", b"provisioner", b"agent"):
            eventually(lambda part=part: b"skyfleet-" + part in screen)
