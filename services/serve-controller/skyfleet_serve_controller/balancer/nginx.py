"""The nginx process: starting it, giving it another configuration, and ending it."""

import asyncio
import contextlib
import os
import signal
import subprocess
from pathlib import Path

import httpx
import psutil

from skyfleet.errors import SkyfleetError
from skyfleet_proto.conventions import address
from skyfleet_serve_controller.balancer.config import CONTROL

RELOAD_SECONDS = 5
# It outlives a balancer that is killed, to have nginx finish its requests and free its ports.
_WATCHDOG = 'read _; kill -QUIT "-$0"; while kill -0 "$0"; do sleep 1; done; rm -rf "$1"'


class Nginx:
    def __init__(self, folder: Path) -> None:
        self.program: Path | None = None
        self._is_ending = False
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def _command(self) -> list[str | Path]:
        return [self.program or "nginx", "-p", self._folder, "-e", "stderr", "-c"]

    async def fault_in(self, config: str) -> str | None:
        (path := self._folder / "trial.conf").write_text(config)
        trial = await asyncio.to_thread(
            subprocess.run, [*self._command, path, "-tq"], capture_output=True, text=True
        )
        return trial.stderr.partition("\n")[0] if trial.returncode else None

    async def load(self, config: str, generation: int) -> bool:
        """True once new connections get it. Those that are open finish under the last."""
        if self._is_ending:
            return False
        (staged := self._folder / "next.conf").write_text(config)
        staged.replace(path := self._folder / "nginx.conf")
        if self._process:
            self._process.send_signal(signal.SIGHUP)
        else:
            self._process = subprocess.Popen(
                [*self._command, path], stdin=subprocess.DEVNULL, process_group=0
            )
            watchdog = ["sh", "-c", _WATCHDOG, str(self._process.pid), str(self._folder)]
            self._watchdog = subprocess.Popen(
                watchdog, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, process_group=0
            )
        transport = httpx.AsyncHTTPTransport(uds=str(self._folder / CONTROL), verify=False)
        with contextlib.suppress(TimeoutError):
            async with (
                asyncio.timeout(RELOAD_SECONDS),
                httpx.AsyncClient(transport=transport, trust_env=False) as client,
            ):
                while True:
                    self.require_running()
                    with contextlib.suppress(httpx.TransportError):
                        reply = await client.get("http://nginx", headers={"Connection": "close"})
                        if reply.text == str(generation):
                            return True
                    await asyncio.sleep(0.01)
        return False

    def require_running(self) -> None:
        if self._process and self._process.poll() is not None and not self._is_ending:
            raise SkyfleetError(f"nginx has ended, with {self._process.returncode}.")

    def peers(self) -> set[str]:
        """Where it has connections. After a reload, those to a replica that was left out are requests."""
        found, workers = set(), []
        with contextlib.suppress(psutil.NoSuchProcess):
            workers = psutil.Process(self._process.pid).children() if self._process else []
        for worker in workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                found |= {address(*each.raddr) for each in worker.net_connections("tcp") if each.raddr}
        return found

    async def end(self, seconds: float) -> None:
        """Its requests have that long to finish."""
        process, self._is_ending = self._process, True
        if process:
            process.send_signal(signal.SIGQUIT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(process.wait, seconds)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            self._watchdog.kill()
