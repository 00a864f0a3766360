"""Where the agent keeps things on its node."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    state: Path
    home: Path

    @classmethod
    def prepare(cls, state: Path, home: Path) -> "Layout":
        layout = cls(state, home)
        for folder in (layout.runs, layout.logs, layout.archives, layout.workdir):
            folder.mkdir(parents=True, exist_ok=True)
        return layout

    @property
    def database(self) -> Path:
        return self.state / "agent.db"

    @property
    def runs(self) -> Path:
        return self.state / "runs"

    @property
    def logs(self) -> Path:
        return self.state / "logs"

    @property
    def archives(self) -> Path:
        return self.state / "archives"

    @property
    def tools(self) -> Path:
        return self.state / "tools"

    @property
    def private_root(self) -> Path:
        return self.state / "root"

    @property
    def attached(self) -> Path:
        return self.state / "attached.json"

    @property
    def private_mounts(self) -> Path:
        return self.state / "mounts.json"

    @property
    def workdir(self) -> Path:
        return self.home / "sky_workdir"

    def mounted_privately(self) -> list[str]:
        paths: list[str] = json.loads(self.private_mounts.read_text()) if self.private_mounts.exists() else []
        return paths

    def build(self) -> str:
        return (self.state / "build").read_text().strip()

    def hook_log(self, event: str) -> Path:
        return self.home / ".sky/hooks" / f"{event}.log"

    def log(self, job_id: int, stream: str) -> Path:
        return self.logs / f"job-{job_id}" / f"{stream}.log"

    def prepare_log(self, job_id: int, stream: str) -> Path:
        log = self.log(job_id, stream)
        log.parent.mkdir(parents=True, exist_ok=True)
        # Only a link is in the home, so a job that clears ~/sky_logs does not take unsent logs with it.
        with contextlib.suppress(OSError):
            (self.home / "sky_logs").mkdir(exist_ok=True)
            (self.home / "sky_logs" / log.parent.name).symlink_to(log.parent)
        return log

    def read_log(self, job_id: int, stream: str, offset: int, limit: int) -> bytes:
        try:
            with self.log(job_id, stream).open("rb") as log:
                log.seek(offset)
                return log.read(limit)
        except FileNotFoundError:
            return b""
