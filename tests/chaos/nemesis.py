"""The faults. Each is a context manager, whose exit heals it, and several are under way at once."""

import contextlib
import random
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from skyfleet.platform.health import SERVICES
from tests.beds import processes

PAUSE_SECONDS = (0.2, 2.0)
# Each with its share, and the longest that it lasts. A lease is 2 s.
FAULTS = {
    "kill_service": (22, 2),
    "freeze_service": (18, 8),
    "drain_service": (4, 0),
    "flush_redis": (8, 0),
    "restart_redis": (6, 2),
    "restart_postgres": (3, 1),
    "crash_postgres": (3, 1),
    "cut_off_agent": (14, 10),
    "kill_agent": (6, 0),
    "kill_node": (10, 0),
    "refuse_at_provider": (6, 5),
}


def schedule(seed, faults=FAULTS):
    """The same for a seed: a pause, a fault, how long it lasts, and a number that picks its victim."""
    chance = random.Random(seed)
    while True:
        [name] = chance.choices(list(faults), [share for share, _ in faults.values()])
        yield (
            chance.uniform(*PAUSE_SECONDS),
            name,
            chance.uniform(0, faults[name][1]),
            chance.randrange(10**6),
        )


class _Busy(Exception):
    """There is no victim, or it is suffering another fault."""


class Nemesis:
    def __init__(self, fleet, postgres, start_replica, running_nodes, history):
        self._fleet, self._postgres, self._history = fleet, postgres, history
        self._start_replica, self._running_nodes = start_replica, running_nodes
        self._suffering = {}

    def rage(self, plan, is_enough):
        """Returns once all is healed."""
        with ThreadPoolExecutor(32) as threads:
            under_way = []
            for pause, name, seconds, pick in plan:
                time.sleep(pause)
                if is_enough():
                    break
                under_way.append(threads.submit(self._inflict, name, seconds, pick))
        for fault in under_way:
            fault.result()

    def _inflict(self, name, seconds, pick):
        with contextlib.suppress(_Busy), contextlib.contextmanager(getattr(self, name))(pick) as victim:
            self._history.faults.append((time.time(), f"{name} {victim or ''} for {seconds:.1f} s"))
            time.sleep(seconds)

    @contextlib.contextmanager
    def _alone_with(self, victim):
        lock = self._suffering.setdefault(victim, threading.Lock())
        if not lock.acquire(blocking=False):
            raise _Busy
        try:
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def _replica(self, pick):
        service, index = SERVICES[pick % len(SERVICES)], pick // len(SERVICES) % 2
        with self._alone_with((service, index)):
            yield service, index, self._fleet.processes[service][index]

    def _node(self, pick):
        if not (nodes := self._running_nodes()):
            raise _Busy
        node = nodes[pick % len(nodes)]
        return node, next(self._fleet.folder.glob("nodes/*/")) / node.id

    def kill_service(self, pick, how=signal.SIGKILL):
        with self._replica(pick) as (service, index, process):
            assert process.poll() is None, f"{service} ended by itself"
            process.send_signal(how)
            assert process.wait(90) is not None, f"{service} did not end on {how.name}"
            yield f"{service} {index}"
            self._fleet.processes[service][index] = self._start_replica(service, index)

    def drain_service(self, pick):
        yield from self.kill_service(pick, signal.SIGTERM)

    def freeze_service(self, pick):
        with self._replica(pick) as (service, index, process):
            process.send_signal(signal.SIGSTOP)
            yield f"{service} {index}"
            process.send_signal(signal.SIGCONT)

    def flush_redis(self, _pick):
        with self._alone_with("redis"):
            self._fleet.redis.client.flushall()
            yield

    def restart_redis(self, _pick):
        with self._alone_with("redis"):
            self._fleet.redis.stop()
            yield
            self._fleet.redis.start()

    def restart_postgres(self, _pick, end="stop"):
        with self._alone_with("postgres"):
            getattr(self._postgres, end)()
            yield
            self._postgres.start()

    def crash_postgres(self, pick):
        yield from self.restart_postgres(pick, "crash")

    def cut_off_agent(self, pick):
        node, _ = self._node(pick)
        rule = ["INPUT", "-d", node.ip, "-p", "tcp", "--dport", str(node.agent_port), "-j", "DROP"]
        with self._alone_with(node.ip):
            subprocess.run(["iptables", "-w", "-A", *rule], check=True)
            yield node.id
            subprocess.run(["iptables", "-w", "-D", *rule], check=True)

    def kill_agent(self, pick):
        node, folder = self._node(pick)
        try:
            processes.agent_of(folder).kill()
        except (AttributeError, psutil.Error):
            raise _Busy from None
        yield node.id

    def kill_node(self, pick):
        node, folder = self._node(pick)
        self._history.struck.append(node.id.partition("-")[0])
        processes.kill_node(folder)
        yield node.id

    def refuse_at_provider(self, _pick):
        with self._alone_with("provider"), self._fleet.provider_refusing_changes():
            yield
