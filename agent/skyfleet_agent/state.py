"""The agent's SQLite file: the job queue and a few facts that must survive a restart."""

import contextlib
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from skyfleet_proto import agent_pb2
from skyfleet_proto.agent_pb2 import JobSpec, JobState

FORMAT_VERSION = 1

# Not WAL, which fails on NFS. With secure_delete, a finished job's secrets leave the file.
_SCHEMA = f"""
PRAGMA journal_mode = TRUNCATE;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
BEGIN;
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS jobs (
    id INTEGER PRIMARY KEY,
    command_id TEXT NOT NULL,
    spec BLOB NOT NULL,
    state BLOB NOT NULL,
    acknowledged INTEGER NOT NULL DEFAULT 0
);
COMMIT;
"""

_SAVE = "REPLACE INTO jobs (id, command_id, spec, state) VALUES (?, ?, ?, ?)"

_UNFINISHED = (agent_pb2.PENDING, agent_pb2.SETTING_UP, agent_pb2.RUNNING)


@dataclass
class Job:
    spec: JobSpec
    state: JobState

    @property
    def finished(self) -> bool:
        return self.state.status not in _UNFINISHED


class DiskFullError(Exception):
    pass


class State:
    """On a full disk it takes no new job. Other changes are kept in memory until there is room."""

    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path, isolation_level=None)
        self._database.executescript(_SCHEMA)
        self._facts: dict[str, bytes] = dict(self._database.execute("SELECT name, value FROM facts"))
        self._unwritten: dict[tuple[str, str | int], tuple[object, ...]] = {}

    def fact(self, name: str) -> bytes:
        return self._facts.get(name, b"")

    def set_fact(self, name: str, value: bytes) -> None:
        if value != self.fact(name):
            self._facts[name] = value
            self._write("REPLACE INTO facts VALUES (?, ?)", name, value)

    def advance_epoch(self, name: str, epoch: int) -> bool:
        """False if a later epoch has been seen."""
        if epoch < int(self.fact(name) or 0):
            return False
        self.set_fact(name, str(epoch).encode())
        return True

    def command_of(self, job_id: int) -> str | None:
        row = self._database.execute("SELECT command_id FROM jobs WHERE id = ?", (job_id,)).fetchone()
        return str(row[0]) if row else None

    def unacknowledged_jobs(self) -> list[Job]:
        rows = self._database.execute("SELECT spec, state FROM jobs WHERE NOT acknowledged ORDER BY id")
        return [Job(JobSpec.FromString(spec), JobState.FromString(state)) for spec, state in rows]

    def acknowledged_job(self, job_id: int) -> Job | None:
        row = self._database.execute(
            "SELECT state FROM jobs WHERE id = ? AND acknowledged", (job_id,)
        ).fetchone()
        return Job(JobSpec(id=job_id), JobState.FromString(row[0])) if row else None

    def last_job_id(self) -> int:
        return int(self._database.execute("SELECT max(id) FROM jobs").fetchone()[0] or 0)

    def add(self, job: Job) -> None:
        self.save(job)
        if self._unwritten.pop((_SAVE, job.spec.id), None):
            raise DiskFullError("the head node's disk is full, or cannot be written")

    def save(self, job: Job) -> None:
        spec, state = job.spec.SerializeToString(), job.state.SerializeToString()
        self._write(_SAVE, job.spec.id, job.spec.command_id, spec, state)

    def acknowledge(self, job_id: int) -> None:
        self._write("UPDATE jobs SET acknowledged = 1, spec = x'' WHERE id = ?", job_id)

    def _write(self, statement: str, key: str | int, *values: object) -> None:
        self._unwritten[statement, key] = (key, *values)
        with contextlib.suppress(sqlite3.OperationalError):
            for change, parameters in list(self._unwritten.items()):
                self._database.execute(change[0], parameters)
                del self._unwritten[change]
