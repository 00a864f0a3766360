"""One cluster's login node. Within a process, those who ask about the queue share one squeue."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar
from uuid import UUID

from skyfleet.errors import SkyfleetError
from skyfleet.providers.errors import DeniedError, UnreachableError
from skyfleet.providers.protocol import ProviderContext
from skyfleet.providers.remote import links
from skyfleet.providers.remote.logins import Login
from skyfleet.providers.remote.runtime import RemoteRuntime
from skyfleet.providers.slurm import inventory, jobs, submitting
from skyfleet.providers.slurm.settings import Settings
from skyfleet_proto.host_pb2 import Allocation, LoginRequest, LoginView, NodeOrder

# The least time from one question of a kind to the next.
SPACING_SECONDS = 1

# Many sites put Slurm on the PATH only in a login shell.
_FIND_SLURM = """command -v sbatch >/dev/null || for profile in /etc/profile ~/.bash_profile ~/.profile; do
  [ ! -r $profile ] || . $profile
done </dev/null >/dev/null 2>&1
"""

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Listing:
    allocations: dict[str, Allocation]
    jobs: dict[str, list[jobs.Job]]


class _Shared(Generic[Answer]):
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._asked_at = -math.inf
        self._answer: Answer | SkyfleetError = SkyfleetError("nobody has asked yet")

    def get(self, ask: Callable[[], Answer], no_older_than: float) -> Answer:
        """With 0, from a question that was put after this call began."""
        began = time.monotonic()
        with self._turn:
            if self._asked_at < began - no_older_than or (self._asked_at < began and self._has_failed):
                time.sleep(max(0, self._asked_at + SPACING_SECONDS - time.monotonic()))
                asked_at = time.monotonic()
                try:
                    self._answer = ask()
                except SkyfleetError as error:
                    self._answer = error
                self._asked_at = asked_at
            if isinstance(self._answer, SkyfleetError):
                raise self._answer
            return self._answer

    @property
    def _has_failed(self) -> bool:
        return isinstance(self._answer, SkyfleetError)


_listings: dict[tuple[links.Link, UUID, str], _Shared[Listing]] = {}
_inventories: dict[tuple[links.Link, str], _Shared[inventory.Inventory]] = {}


class LoginNode:
    def __init__(self, context: ProviderContext, login: Login, settings: Settings) -> None:
        self.link = links.link_to(login, context.records)
        self._deployment_id, self._settings = context.deployment_id, settings
        self._runtime = RemoteRuntime(self.link, context.bundles, settings.workdir, _FIND_SLURM)

    def inventory(self, no_older_than: float) -> inventory.Inventory:
        def ask() -> inventory.Inventory:
            ran = links.wait_for(self.link.run(_FIND_SLURM + inventory.SCRIPT, []))
            if ran.code:
                raise UnreachableError(f"scontrol fails on {self.link.name}: {ran.complaint}")
            return inventory.parse(ran.output.decode(errors="replace"), self._settings.gpu_partition_map)

        key = (self.link, repr(self._settings.gpu_partition_map))
        return _inventories.setdefault(key, _Shared()).get(ask, no_older_than)

    def listing(self, no_older_than: float) -> Listing:
        def ask() -> Listing:
            view = self.call(LoginRequest(action=LoginRequest.LIST, arguments=jobs.SQUEUE), None)
            allocations = {allocation.attempt: allocation for allocation in view.allocations}
            return Listing(allocations, jobs.parse(view.queue, self._deployment_id))

        key = (self.link, self._deployment_id, self._settings.workdir)
        return _listings.setdefault(key, _Shared()).get(ask, no_older_than)

    def require_workdir(self) -> None:
        if problem := links.wait_for(self._runtime.folder_problem()):
            raise DeniedError(f"slurm.workdir cannot be used on {self.link.name}: {problem}.")

    def provide(self, architecture: str) -> None:
        links.wait_for(self._runtime.provide(architecture))

    def call(self, request: LoginRequest, attempt_id: UUID | None) -> LoginView:
        request.node.MergeFrom(
            NodeOrder(deployment=self._deployment_id.hex, attempt=attempt_id.hex if attempt_id else "")
        )
        request.job_name = jobs.job_name(self._deployment_id, attempt_id) if attempt_id else ""
        any_build = request.action in (LoginRequest.LIST, LoginRequest.CANCEL)
        view = links.wait_for(self._runtime.call("slurm", request, LoginView, any_build=any_build))
        if view.refusal:
            is_submission = request.action == LoginRequest.SUBMIT
            raise submitting.error_for(view.refusal, self.link.name, of_a_submission=is_submission)
        return view
