"""The process that watches one run, so that the run outlives a restart of the agent.

`python -m skyfleet_agent.keeper BELL_FD` reads its order as JSON from standard input and returns once
the script has started. In the background it writes masked output to the log, writes the exit code to
the run's folder, and rings the bell (a FIFO) after each. It stays until the run's last descendant ends.
SIGHUP ends the run with a grace, SIGUSR2 with the longer one of a preemption, and SIGUSR1 with none.
SIGTERM is a preemption that the run has been told of already.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from skyfleet_agent import container, process_tree, surroundings
from skyfleet_agent.masking import Masker, forms_of

GRACE_SECONDS: dict[int, float] = {signal.SIGHUP: 5, signal.SIGUSR2: 25, signal.SIGTERM: 25}
# A process of another user, started with sudo, cannot be killed.
UNKILLABLE_AFTER_SECONDS = 5.0
# A logger that the script pipes itself through may still be writing when the script ends. A daemon may
# write for ever.
TRAILING_QUIET_SECONDS = 1.5
TRAILING_LIMIT_SECONDS = 30
READ_BYTES = 1 << 20

# The shell is interactive, as SkyPilot's is, because a stock ~/.bashrc does nothing otherwise. Values
# arrive NUL-separated on standard input: never parsed as shell, and absent from arguments and files.
PRELUDE = rf"""
exec 2>&1
set +mH
trap 'exit 143' TERM
unset HISTFILE
__pairs=()
while IFS= read -r -d '' __pair; do __pairs+=("$__pair"); done
exec </dev/null
{surroundings.STARTUP}
[ -d ~/sky_workdir ] || mkdir -p ~/sky_workdir
cd ~/sky_workdir || exit
export "${{__pairs[@]}}"
unset __pair __pairs
: > "$0.reached"
. "$0"
"""


class Order(surroundings.Surroundings):
    folder: str
    log: str
    envs: dict[str, str]
    masked: list[str]
    is_container: bool
    # For a network of its own: the helper, the address outside, and the port inside.
    network: tuple[str, str, int, int] | None


class Keeper:
    def __init__(self, order: Order, bell: int) -> None:
        self._order = order
        self._folder = Path(order["folder"])
        self._bell = bell
        self._log = os.open(order["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._masker = Masker(form.encode() for secret in order["masked"] for form in forms_of(secret))
        self._signals, signals_in = os.pipe()
        os.set_blocking(signals_in, False)
        signal.set_wakeup_fd(signals_in, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGUSR1, *GRACE_SECONDS):
            signal.signal(number, lambda *_: None)
        self._shell = 0
        self._output: int | None = None
        self._exit_code: int | None = None
        self._exited_at = 0.0
        self._wrote_at = 0.0
        self._kill_at: float | None = None
        self._finished = False
        self._earlier_oom_kills = container.oom_kills()

    def start(self) -> None:
        try:
            self._spawn_shell()
        except OSError as error:
            self._write(f"skyfleet: could not start the script: {error}\n".encode())
            self._exit_code = 126
        self._publish("pids", f"{os.getpid()} {self._shell}")

    def watch(self) -> None:
        while True:
            has_children = self._reap()
            now = time.monotonic()
            if self._kill_at is not None and has_children and now >= self._kill_at:
                process_tree.signal_descendants(self._shell, signal.SIGKILL)
                has_children = now < self._kill_at + UNKILLABLE_AFTER_SECONDS
            quiet_at = max(self._exited_at, self._wrote_at) + TRAILING_QUIET_SECONDS
            trailing = self._output is not None and now < min(
                quiet_at, self._exited_at + TRAILING_LIMIT_SECONDS
            )
            ended = self._exit_code is not None and not trailing and self._kill_at is None
            if not self._finished and (ended or not has_children):
                self._finish()
            if not has_children:
                return
            busy = self._kill_at is not None or (self._exit_code is not None and not self._finished)
            self._wait(0.05 if busy else None)

    def _enter_surroundings(self) -> None:
        if not (network := self._order["network"]):
            return surroundings.enter(self._order)
        import socket  # noqa: PLC0415 - every job would wait for these

        from skyfleet_agent import private_network  # noqa: PLC0415

        helper, ip, outer_port, inner_port = network
        outside = socket.create_server((ip, outer_port), backlog=4096)
        private_network.enter(helper, self._folder / "resolv.conf")
        surroundings.enter(self._order)
        return private_network.let_in(outside, inner_port)

    def _spawn_shell(self) -> None:
        self._enter_surroundings()
        process_tree.adopt_orphans()
        values_out, values_in = os.pipe()
        output, output_in = os.pipe()
        for number in (signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, signal.SIG_DFL)  # the agent, a shell's background job, ignores them
        # Kept, or its finalizer would reap the shell before we do.
        self._process = subprocess.Popen(
            ["bash", "--norc", "-i", "-c", PRELUDE, self._folder / "script.sh"],
            stdin=values_out,
            stdout=output_in,
            # Until the prelude redirects it, bash only complains about having no terminal.
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._shell = self._process.pid
        self._output = output
        os.close(values_out)
        os.close(output_in)
        with os.fdopen(values_in, "wb") as values:
            values.writelines(f"{name}={value}\0".encode() for name, value in self._order["envs"].items())

    def _wait(self, timeout: float | None) -> None:
        sources = [self._signals] if self._output is None else [self._signals, self._output]
        ready, _, _ = select.select(sources, [], [], timeout)
        if self._output in ready:
            self._copy_output()
        if self._signals in ready:
            received = os.read(self._signals, 4096)
            if signal.SIGUSR1 in received:
                self._kill_at = time.monotonic()
            elif self._kill_at is None and (asked := GRACE_SECONDS.keys() & received):
                self._kill_at = time.monotonic() + GRACE_SECONDS[min(asked)]
                if signal.SIGTERM not in asked:
                    process_tree.signal_descendants(self._shell, signal.SIGTERM)

    def _copy_output(self) -> None:
        if self._output is None:
            return
        data = os.read(self._output, READ_BYTES)
        if not data:
            self._output = None
        elif not self._finished:  # later output is still read, or a daemon would block on it
            self._write(self._masker.feed(data))
            self._wrote_at = time.monotonic()

    def _reap(self) -> bool:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._shell:
                code = os.waitstatus_to_exitcode(status)
                self._exit_code = code if code >= 0 else 128 - code
                self._exited_at = time.monotonic()

    def _finish(self) -> None:
        if self._output is not None and select.select([self._output], [], [], 0)[0]:
            self._copy_output()
        self._write(self._masker.flush())
        if (
            self._exit_code is not None
            and self._wrote_at > self._exited_at + TRAILING_LIMIT_SECONDS - TRAILING_QUIET_SECONDS
        ):
            self._write(b"\nskyfleet: a background process is still writing; its later output is not kept\n")
        if self._exit_code == 0 and not (self._folder / "script.sh.reached").exists():
            self._write(b"skyfleet: ~/.bashrc ended or replaced the shell, so the script never ran\n")
            self._exit_code = 126
        if (
            self._order["is_container"]
            and self._exit_code
            and container.oom_kills() > self._earlier_oom_kills
        ):
            self._publish("out-of-memory", "yes")
        self._finished = True
        self._publish("exit", str(128 + signal.SIGKILL if self._exit_code is None else self._exit_code))

    def _write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a full disk costs output, not the job
            os.write(self._log, data)
        self._ring()
        if self._order["is_container"]:
            container.echo(data)

    def _publish(self, name: str, text: str) -> None:
        # A link appears whole or not at all, and needs no free block on a full disk.
        (self._folder / name).symlink_to(text)
        self._ring()

    def _ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._bell, b".")


def main() -> None:
    order: Order = json.load(sys.stdin.buffer)
    bell = int(sys.argv[1])
    os.set_inheritable(bell, False)
    started, started_in = os.pipe()
    if os.fork():
        os.close(started_in)
        os.read(started, 1)
        os._exit(0)
    os.setsid()
    keeper = Keeper(order, bell)
    keeper.start()
    os.close(started_in)
    keeper.watch()
    os._exit(0)  # tidying the interpreter would cost a short job a tenth of its time


if __name__ == "__main__":
    main()
