"""Getting a cluster's nodes running and its agents answering."""

from skyfleet.errors import ConflictError, ResourcesUnavailableError, SkyfleetError, TransientError
from skyfleet.lifecycle.reports import NodeState
from skyfleet.lifecycle.status import Activity, derive_status
from skyfleet.nodes.channels import agent_config
from skyfleet.platform.trust import Trust
from skyfleet.platform.workflow import Again, BackTo, Outcome, Work
from skyfleet.providers.errors import OutOfCapacityError
from skyfleet.providers.protocol import LaunchOrder
from skyfleet.schemas.clusters import ClusterStatus
from skyfleet.store import clusters
from skyfleet.store.tables import Attempt, Cluster
from skyfleet_provisioner import binding, placing

BOOT_CHECK_SECONDS = 1
BOOT_CHECKS = 300
QUIET_BOOT_CHECKS = 5


def provision(work: Work) -> Outcome:
    return _launch_nodes(work) if work.command.notes.get("created") else _start_stopped_nodes(work)


def await_agents(work: Work) -> Outcome:
    launching = work.cluster.activity is Activity.LAUNCHING
    if launching and (work.command.tries or work.command.errors):
        binding.observe_nodes(work)
    with work.transaction() as transaction:
        cluster = transaction.cluster
        health = derive_status(None, cluster.num_nodes, cluster.nodes, cluster.agent, autodown=False)
        if health.status is ClusterStatus.UP:
            cluster.activity = None
            clusters.restate(transaction.session, cluster)
            transaction.say(f"Cluster {cluster.name} is up.")
            return None
    alive = sum(node.state is not NodeState.STOPPED for node in cluster.nodes)
    if alive < cluster.num_nodes or work.command.tries >= BOOT_CHECKS:
        raise SkyfleetError(f"Cluster {cluster.name} did not come up: {health.reason}.")
    if not launching:
        raise TransientError(f"cluster {cluster.name} is not up: {health.reason}")
    if work.command.tries >= QUIET_BOOT_CHECKS:
        work.say(f"Not up yet: {health.reason}.")
    return Again(BOOT_CHECK_SECONDS)


def _launch_nodes(work: Work) -> Outcome:
    if work.cluster.attempt_id is None:
        return BackTo(placing.place)
    sealer = work.runtime.sealer
    with work.transaction() as transaction:
        cluster, attempt = transaction.cluster, transaction.session.get_one(Attempt, work.cluster.attempt_id)
        agent = agent_config(Trust.open(sealer, cluster.sealed_trust), work.runtime.settings)
    settings = sealer.open(attempt.sealed_settings)
    order = LaunchOrder(
        cluster.id, attempt.id, attempt.offer, cluster.num_nodes, agent, attempt.resources, settings
    )
    try:
        nodes = binding.provider(work).launch(order)
    except OutOfCapacityError as error:
        return placing.move_on(work, attempt.offer, error)
    with work.transaction() as transaction:
        clusters.record_nodes(transaction.session, transaction.cluster, nodes)
        transaction.say(f"Waiting for the agents on {', '.join(node.ip for node in nodes)}.")
    return None


def _start_stopped_nodes(work: Work) -> Outcome:
    with work.transaction() as transaction:
        cluster = transaction.cluster
        _require_whole(cluster)
        stopped = sum(node.state is NodeState.STOPPED for node in cluster.nodes)
        if not stopped:
            return None
        cluster.activity, cluster.provision_request_id = Activity.LAUNCHING, work.command.id
        clusters.restate(transaction.session, cluster)
        transaction.note(restarted=True, was_stopped=stopped == cluster.num_nodes)
        transaction.say(f"Starting cluster {cluster.name}.")
    try:
        if cluster.attempt_id:
            binding.stoppable_provider(work).start(cluster.attempt_id)
    except OutOfCapacityError as error:
        if not work.field("retry_until_up"):
            raise ResourcesUnavailableError(
                f"No capacity: {error}. Add --retry-until-up to wait for it."
            ) from error
        pause = work.runtime.settings.retry_until_up_seconds
        work.say(f"No capacity: {error}. Trying again in {pause:g} s.")
        return BackTo(provision, pause)
    binding.observe_nodes(work)
    return None


def _require_whole(cluster: Cluster) -> None:
    if cluster.activity is Activity.TERMINATING or len(cluster.nodes) < cluster.num_nodes:
        raise ConflictError(
            f"Cluster {cluster.name} cannot be started: {cluster.status_reason}. "
            f"Run 'skyfleet down {cluster.name}' and launch it again."
        )
