"""Takes machines back from a cluster that is past its workspace's limit on idleness or on low GPU use."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

from sqlalchemy import select

from skyfleet.config.layers import Config
from skyfleet.config.tenants import LowGpuUse, Tenants
from skyfleet.errors import ConflictError, SkyfleetError
from skyfleet.lifecycle.status import Activity
from skyfleet.nodes.agent_client import AgentClient
from skyfleet.platform.config import config_for, server_file
from skyfleet.platform.runtime import Runtime
from skyfleet.platform.workflow import Done, Outcome, Work
from skyfleet.schemas.clusters import ClusterStatus, EndCause
from skyfleet.schemas.requests import RequestKind
from skyfleet.store import clusters, commands, jobs
from skyfleet.store.database import now
from skyfleet.store.tables import Cluster, ManagedJob, Workspace
from skyfleet.task.accelerators import is_gpu
from skyfleet_provisioner import binding, halting

SAMPLES_BETWEEN_PASSES = 4
ASKED_AT_ONCE = 8
_ONE_REPLICA = "skyfleet:reclaiming"


def look_for_waste(runtime: Runtime) -> float:
    pause = runtime.settings.metrics_seconds * SAMPLES_BETWEEN_PASSES
    if not runtime.redis.set(_ONE_REPLICA, 1, nx=True, px=max(int(pause * 900), 1)):
        return pause
    server = server_file(runtime).values
    for workspace in runtime.read(
        select(Workspace.id, Workspace.name, Workspace.config).filter_by(is_removed=False)
    ):
        tenants = Config(server, workspace.name, stored=workspace.config or {}).tenants
        if tenants.longest_idle_minutes or tenants.low_gpu_use:
            with runtime.transaction() as session:
                # A replica or a worker would only be replaced.
                live = clusters.live_in(workspace.id).filter_by(service_id=None)
                up = session.scalars(live.filter_by(status=ClusterStatus.UP)).all()
                moment = now(session)
            with ThreadPoolExecutor(ASKED_AT_ONCE) as pool:
                list(pool.map(functools.partial(_file_if_wasteful, runtime, tenants, moment), up))
    return pause


def begin_if_still_wasteful(work: Work) -> Outcome:
    """Jobs arrive through this lane too, so none can slip in between this check and the stop."""
    if "ending" in work.command.notes:
        return None
    if not (work.has_cluster and work.cluster.status is ClusterStatus.UP):
        return Done()
    with work.runtime.transaction() as session:
        moment = now(session)
    tenants = config_for(work.runtime, work.command.workspace_id).tenants
    if not (reason := _why_wasteful(work.runtime, tenants, moment, work.cluster)):
        return Done()
    ending: str = EndCause.RECLAIMED
    with contextlib.suppress(ConflictError):
        binding.stoppable_provider(work)
        ending = halting.STOP
    with work.transaction() as transaction:
        clusters.add_event(transaction.session, transaction.cluster, reason)
        transaction.note(reason=reason)
        halting.begin(transaction, Activity.AUTOSTOPPING, ending)
    return None


def _file_if_wasteful(runtime: Runtime, tenants: Tenants, moment: datetime, cluster: Cluster) -> None:
    if not (reason := _why_wasteful(runtime, tenants, moment, cluster)):
        return
    with runtime.transaction() as session:
        if cluster.managed_job_id:  # or else it would recover, and waste other machines
            body = {"job_ids": [session.get_one(ManagedJob, cluster.managed_job_id).number]}
            commands.file(
                session, cluster.tenancy, RequestKind.JOBS_CANCEL, None, body, notes={"reason": reason}
            )
        elif not commands.unfinished_in(
            session, commands.lane_of(cluster.workspace_id, cluster.name), [RequestKind.RECLAIM]
        ):
            commands.file(
                session, cluster.tenancy, RequestKind.RECLAIM, cluster.name, {}, cluster_id=cluster.id
            )


def _why_wasteful(runtime: Runtime, tenants: Tenants, moment: datetime, cluster: Cluster) -> str | None:
    if _is_idle_too_long(runtime, tenants.longest_idle_minutes, moment, cluster):
        return f"it was idle for the workspace's limit of {tenants.longest_idle_minutes:g} min"
    if (low := tenants.low_gpu_use) and _has_idle_gpus(runtime, low, moment, cluster):
        return f"its GPUs were under the workspace's limit of {low.percent:g}% for {low.minutes:g} min"
    return None


def _is_idle_too_long(runtime: Runtime, minutes: float | None, moment: datetime, cluster: Cluster) -> bool:
    since = cluster.agent and cluster.agent.idle_since
    if cluster.managed_job_id or not (minutes and since and moment - since >= timedelta(minutes=minutes)):
        return False
    # An autostop that waits for nothing calls a busy cluster idle.
    return not runtime.read(jobs.unfinished_on(cluster.id).limit(1))


def _has_idle_gpus(runtime: Runtime, low: LowGpuUse, moment: datetime, cluster: Cluster) -> bool:
    """Even its busiest, on average. A node that does not say is given the benefit of the doubt."""
    window = timedelta(minutes=low.minutes)
    if (
        not (cluster.offer and any(map(is_gpu, cluster.offer.accelerators)))
        or moment - cluster.created_at < window
    ):
        return False
    try:
        nodes = AgentClient(runtime, cluster.id).metrics(window.total_seconds(), 1).nodes
    except SkyfleetError:
        return False
    percents = [[gpu.percent for reading in node.readings for gpu in reading.gpus] for node in nodes]
    is_known = len(nodes) == cluster.num_nodes and all(percents)
    is_long_enough = all(node.sampled_seconds >= window.total_seconds() for node in nodes)
    return is_known and is_long_enough and max(map(max, percents)) < low.percent
