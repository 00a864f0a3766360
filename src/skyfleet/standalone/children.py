"""The supervisor's processes: starting, restarting and ending them, and ending a dead supervisor's."""

import contextlib
import json
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from skyfleet.standalone.home import Home, write_private

STOP_SECONDS = 10
LONGEST_BACKOFF_SECONDS = 10
# A child that has lived this long starts again at once.
STEADY_SECONDS = 10
MAX_LOG_BYTES = 20 * 2**20


@dataclass
class Child:
    name: str
    arguments: Sequence[str | Path]
    environment: Mapping[str, str] | None = None
    descriptors: Sequence[int] = ()
    stop_signal: signal.Signals = signal.SIGTERM
    process: psutil.Popen | None = None
    started_at: float = 0
    backoff: float = 0


class Children:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._children: list[Child] = []

    def start(self, child: Child) -> None:
        self._children.append(child)
        self._spawn(child)

    def dead(self) -> list[Child]:
        return [child for child in self._children if child.process and child.process.poll() is not None]

    def tend(self) -> None:
        for child in self.dead():
            lived = time.monotonic() - child.started_at
            if lived >= child.backoff:
                print(f"{child.name} ended; starting it again", flush=True)
                child.backoff = (
                    0 if lived > STEADY_SECONDS else min(2 * child.backoff + 0.5, LONGEST_BACKOFF_SECONDS)
                )
                self._spawn(child)
        for child in self._children:
            self._rotate(self._home.log(child.name))

    def stop(self, names: Sequence[str]) -> None:
        _end(
            {
                child.process: child.stop_signal
                for child in self._children
                if child.name in names and child.process
            }
        )

    def _spawn(self, child: Child) -> None:
        with self._home.log(child.name).open("ab") as log:
            child.process = psutil.Popen(
                child.arguments,
                env=child.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=child.descriptors,
            )
        child.started_at = time.monotonic()
        # The start time tells a process from a later one with the same id.
        record = {
            each.name: {
                "pid": each.process.pid,
                "started": each.process.create_time(),
                "signal": each.stop_signal,
            }
            for each in self._children
            if each.process
        }
        with contextlib.suppress(OSError):  # a full disk must not end the fleet
            write_private(self._home.runtime_file("processes.json"), json.dumps(record))

    def _rotate(self, log: Path) -> None:
        with contextlib.suppress(OSError):
            if log.stat().st_size > MAX_LOG_BYTES:
                log.with_suffix(".log.1").write_bytes(log.read_bytes())
                log.write_bytes(b"")


def end_strays(home: Home) -> bool:
    """Ends what a killed supervisor left running. True if there was any."""
    record = home.runtime_file("processes.json")
    strays = {}
    for entry in json.loads(record.read_bytes()).values() if record.exists() else ():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(entry["pid"])
            if abs(process.create_time() - entry["started"]) < 2 and _is_alive(process):
                strays[process] = signal.Signals(entry["signal"])
    _end(strays)
    return bool(strays)


def _end(processes: Mapping[psutil.Process, signal.Signals]) -> None:
    for force in (False, True):
        for process, stop_signal in processes.items():
            with contextlib.suppress(psutil.Error):
                process.send_signal(signal.SIGKILL if force else stop_signal)
        deadline = time.monotonic() + STOP_SECONDS
        while any(map(_is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
