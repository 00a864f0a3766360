"""Runs one node, from pulling its image until the last of its processes has ended.

The node's *box* is the folder that `bundle/init.sh` expects. Its *mailbox* is a path to which `.status`,
`.upgrade` and `.evict` are added; with Slurm, that is where the login node can see it.
"""

import contextlib
import os
import select
import signal
import subprocess
import time
import uuid
from pathlib import Path

from skyfleet_agent import process_tree
from skyfleet_agent.host import machine, network, places
from skyfleet_agent.host.containers import Apptainer, ContainerError, Docker
from skyfleet_proto.conventions import NODE_VARIABLE
from skyfleet_proto.host_pb2 import NodeOrder, NodeStatus

MAIL_SECONDS, STARTING_SECONDS = 1, 0.01
PROFILE_SECONDS, LAST_KILL_SECONDS = 20, 5
# They describe the connection that started the node, which the node outlives.
_NOT_FOR_JOBS = ("SSH_", "XDG_RUNTIME_DIR", "XDG_SESSION_", "DBUS_SESSION_", "SHLVL", "OLDPWD", "PS1")


def login_environment() -> dict[str, str]:
    """What the account's profile sets up, such as CUDA's paths, conda and `module`."""
    # A stock ~/.bashrc does nothing unless it is interactive, and some then start another shell.
    found = dict(os.environ) | (_exported_by_bash("-lic") or _exported_by_bash("-lc"))
    kept = {name: value for name, value in found.items() if not name.startswith(_NOT_FOR_JOBS)}
    return kept | {"SKYFLEET_LOGIN_HOME": str(Path.home())}


def _exported_by_bash(flags: str) -> dict[str, str]:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        said = subprocess.run(
            ["bash", flags, r"printf '\0'; exec env -0"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PROFILE_SECONDS,
            start_new_session=True,
        )
        return dict(os.fsdecode(pair).split("=", 1) for pair in said.stdout.split(b"\0")[1:] if b"=" in pair)
    return {}


def read_status(mailbox: Path) -> NodeStatus:
    return NodeStatus.FromString(places.content_of(mailbox.with_suffix(".status")))


def write_status(mailbox: Path, status: NodeStatus) -> None:
    with contextlib.suppress(OSError):  # a full disk must not end the node
        places.publish(mailbox.with_suffix(".status"), status.SerializeToString())


class Warden:
    def __init__(
        self,
        order: NodeOrder,
        box: Path,
        mailbox: Path,
        status: NodeStatus,
        environment: dict[str, str],
        container: Docker | Apptainer | None,
    ) -> None:
        self._order, self._box, self._mailbox = order, box, mailbox
        self._status, self._container = status, container
        self._environment = environment | {NODE_VARIABLE: str(box)}
        self._why_ended = "its first process was ended"

    def run(self) -> bool:
        """False if the node's agent never ran."""
        process_tree.adopt_orphans()
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            code = self._watch(self._start())
        except KeyboardInterrupt:
            self._end(NodeStatus.STOPPED, "it was ended as it started")
            return False
        except (ContainerError, OSError) as error:
            self._end(NodeStatus.FAILED, str(error))
            return False
        if self._status.phase == NodeStatus.STARTING:
            said = places.last_line(places.tail_of(self._box / "init.log")) or f"it exited with {code}"
            is_the_images = self._order.HasField("container") and said.startswith("the agent cannot start")
            advice = ". An image needs glibc 2.17 or later" * is_the_images
            self._end(NodeStatus.FAILED, said + advice)
            return False
        self._end(NodeStatus.STOPPED if code else NodeStatus.POWERED_OFF, self._why_ended if code else "")
        return True

    def _start(self) -> subprocess.Popen[bytes]:
        if self._order.HasField("machine"):
            machine.prepare(self._order.machine, self._box.parent, self._say)
        for folder in (self._box, self._box / "agent", self._box / "runtimes"):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o777)  # for an image's user; the folder around the box is closed to others
        places.publish(self._box / "init", (places.RUNTIME / "init.sh").read_bytes(), 0o644)
        self._use_build(places.BUILD)
        command = ["sh", str(self._box / "init"), str(self._box)]
        if self._container:
            command = self._container.prepare(command, self._say)
        config = self._order.agent
        config.node, config.ip, config.boot_id = self._order.index, self._status.ip, uuid.uuid4().hex
        config.port = self._status.port = config.port or network.free_port(config.ip)
        places.publish(self._box / "agent/config.pb", config.SerializeToString(), 0o644)
        with (self._box / "init.log").open("wb") as log:
            return subprocess.Popen(
                command,
                env=self._environment,
                cwd=self._box,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _watch(self, init: subprocess.Popen[bytes]) -> int:
        signals, signals_in = os.pipe()
        os.set_blocking(signals_in, False)
        signal.set_wakeup_fd(signals_in, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == init.pid:
                    signal.signal(signal.SIGTERM, signal.SIG_IGN)
                    return os.waitstatus_to_exitcode(reaped[1])
            if self._status.phase == NodeStatus.RUNNING:
                with contextlib.suppress(OSError):
                    self._read_mail(init.pid)
            elif network.is_listening(self._status.ip, self._status.port):
                signal.signal(signal.SIGTERM, lambda *_: os.kill(init.pid, signal.SIGTERM))
                self._status.phase = NodeStatus.RUNNING
                self._say("")
            pause = MAIL_SECONDS if self._status.phase == NodeStatus.RUNNING else STARTING_SECONDS
            if select.select([signals], [], [], pause)[0]:
                os.read(signals, 4096)

    def _read_mail(self, init: int) -> None:
        """Links, which need no free block, and whose targets are the messages."""
        upgrade, evict = self._mailbox.with_suffix(".upgrade"), self._mailbox.with_suffix(".evict")
        if upgrade.is_symlink():
            build = str(upgrade.readlink())
            upgrade.unlink()
            self._use_build(build)
            os.kill(init, signal.SIGUSR1)
        if evict.is_symlink():
            self._why_ended = str(evict.readlink())
            evict.unlink()
            self._say(self._why_ended)
            os.kill(init, signal.SIGTERM)

    def _use_build(self, build: str) -> None:
        with contextlib.suppress(FileExistsError):
            (self._box / "runtimes" / build).symlink_to(places.RUNTIME.with_name(build))
        places.publish(self._box / "agent/build", f"{build}\n".encode(), 0o644)

    def _say(self, detail: str) -> None:
        self._status.detail = detail
        write_status(self._mailbox, self._status)

    def _end(self, phase: "NodeStatus.Phase.ValueType", detail: str) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if self._container:
            self._container.stop()
        deadline = time.monotonic() + LAST_KILL_SECONDS
        with contextlib.suppress(ChildProcessError):
            while time.monotonic() < deadline:
                process_tree.signal_descendants(os.getpid(), signal.SIGKILL)
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    time.sleep(0.01)
        self._status.phase = phase
        self._say(detail)


def post(mailbox: Path, subject: str, message: str) -> None:
    with contextlib.suppress(FileExistsError, FileNotFoundError):
        mailbox.with_suffix(f".{subject}").symlink_to(message)
