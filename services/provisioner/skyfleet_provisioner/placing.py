"""Choosing where a launch goes, and recording that before any provider hears of it."""

import uuid
from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import select

from skyfleet.errors import ConflictError, InvalidError
from skyfleet.lifecycle.status import Activity
from skyfleet.placement.choice import providers_to_ask, shortfalls
from skyfleet.platform.accounts import provider_of
from skyfleet.platform.trust import Trust
from skyfleet.platform.workflow import BackTo, Done, Outcome, Transaction, Work
from skyfleet.providers.errors import NoOfferError
from skyfleet.schemas.clusters import Offer
from skyfleet.schemas.requests import LaunchRequest, PlanRequest, Result
from skyfleet.store import clusters
from skyfleet.store.tables import Account, Attempt, Cluster
from skyfleet.task.model import Resources, TaskSpec
from skyfleet_provisioner import binding

RETRY_UNTIL_UP_SECONDS = 10


def plan(work: Work) -> Outcome:
    task = work.body(PlanRequest).task
    with work.transaction() as transaction:
        binding.bind_if_live(transaction)
    if work.has_cluster and work.cluster.offer:
        require_fit(work.cluster, task.resources, task.num_nodes)
        return Done(Result(cluster_id=work.cluster.id, offer=work.cluster.offer))
    return Done(Result(offer=_candidates(work, task)[0][1]))


def place(work: Work) -> Outcome:
    request = work.body(LaunchRequest)
    mount_paths = [mount.path for mount in request.file_mounts]
    if work.has_cluster and work.cluster.attempt_id:
        require_fit(work.cluster, request.task.resources, request.task.num_nodes)
        for note in binding.provider(work).check_mounts(mount_paths):
            work.say(note)
        return None

    refusals: dict[str, str] = work.command.notes.get("refusals", {})
    untried = [
        found for found in _candidates(work, request.task) if found[1].model_dump_json() not in refusals
    ]
    if not untried:
        return _out_of_places(work, list(refusals.values()), request.retry_until_up)
    account_id, offer = untried[0]
    for note in provider_of(work.runtime, account_id).check_mounts(mount_paths):
        work.say(note)
    with work.transaction() as transaction:
        cluster = transaction.cluster if work.has_cluster else _new_cluster(work, transaction, request.task)
        attempt = Attempt(
            **cluster.tenancy, id=uuid.uuid4(), cluster_id=cluster.id, account_id=account_id, offer=offer
        )
        transaction.session.add(attempt)
        cluster.attempt_id, cluster.account_id, cluster.offer = attempt.id, account_id, offer
        transaction.say(f"Launching {offer.describe(cluster.num_nodes)} on {offer.infra}.")
    return None


def require_fit(cluster: Cluster, resources: Resources, num_nodes: int) -> None:
    if cluster.offer and (lacking := shortfalls(resources, num_nodes, cluster.offer, cluster.num_nodes)):
        raise ConflictError(
            f"The task asks for {', '.join(lacking)}, and cluster {cluster.name} is "
            f"{cluster.offer.describe(cluster.num_nodes)} on {cluster.offer.infra}. "
            "Use another cluster name, or down this one first."
        )


def _candidates(work: Work, task: TaskSpec) -> list[tuple[UUID, Offer]]:
    with work.runtime.transaction() as session:
        rows = session.scalars(select(Account).filter_by(workspace_id=work.command.workspace_id))
        accounts = {account.provider: account.id for account in rows}
    candidates: list[tuple[UUID, Offer]] = []
    reasons = []
    for name in providers_to_ask(task.resources.cloud, accounts):
        try:
            offers = provider_of(work.runtime, accounts[name]).offers(task.resources, task.num_nodes)
            candidates += [(accounts[name], offer) for offer in offers]
        except NoOfferError as error:
            reasons.append(f"{name}: {error}")
    if not candidates:
        raise InvalidError(f"Nothing fits this task. {'. '.join(reasons)}.")
    return sorted(candidates, key=lambda candidate: candidate[1].hourly_price)


def _out_of_places(work: Work, reasons: Sequence[str], retry: bool) -> Outcome:
    summary = f"No capacity. {'. '.join(dict.fromkeys(reasons))}."
    if not retry:
        raise ConflictError(f"{summary} Add --retry-until-up to wait for it.")
    with work.transaction() as transaction:
        transaction.note(refusals={})
        transaction.say(f"{summary} Trying again in {RETRY_UNTIL_UP_SECONDS} s.")
    return BackTo(place, RETRY_UNTIL_UP_SECONDS)


def _new_cluster(work: Work, transaction: Transaction, task: TaskSpec) -> Cluster:
    command, cluster_id = transaction.command, uuid.uuid4()
    cluster = Cluster(
        **command.tenancy,
        id=cluster_id,
        name=command.cluster_name,
        num_nodes=task.num_nodes,
        sealed_trust=Trust.issue(cluster_id).seal(work.runtime.sealer),
        activity=Activity.LAUNCHING,
        provision_request_id=command.id,
    )
    transaction.session.add(cluster)
    transaction.session.flush()
    transaction.bind(cluster)
    transaction.note(created=True)
    clusters.restate(transaction.session, cluster)
    return cluster
