from skyfleet.platform.runtime import Runtime
from skyfleet.platform.worker import run_worker
from skyfleet.platform.workflow import Workflow
from skyfleet.schemas.requests import RequestKind
from skyfleet.store.commands import PROVISIONER
from skyfleet_provisioner import (
    autostop,
    binding,
    files,
    halting,
    hooks,
    hosts,
    jobs,
    managed,
    placing,
    pools,
    ports,
    provisioning,
    sellers,
)

_HALT = [halting.drain_jobs, hooks.run_hooks, halting.halt_nodes]
_UNDO_HALT = [halting.give_up_halting]

WORKFLOWS = {
    RequestKind.PLAN: Workflow([placing.plan]),
    RequestKind.CHECK: Workflow([sellers.check_providers]),
    RequestKind.HOSTS: Workflow([hosts.list_hosts]),
    RequestKind.LABEL_GPUS: Workflow([hosts.label_gpus, hosts.end_labelling], undo=[hosts.end_labelling]),
    RequestKind.POOLS_UP: Workflow([pools.set_pools]),
    RequestKind.POOLS_DOWN: Workflow([pools.remove_pools]),
    RequestKind.CORDON: Workflow([pools.cordon_host]),
    RequestKind.UNCORDON: Workflow([pools.cordon_host]),
    RequestKind.DRAIN: Workflow([pools.cordon_host, pools.drain_host]),
    RequestKind.FORGET_KEY: Workflow([pools.forget_host_key]),
    RequestKind.ENDPOINTS: Workflow([binding.bind_cluster, ports.find_endpoints]),
    RequestKind.LAUNCH: Workflow(
        [
            binding.inspect_cluster,
            placing.place,
            provisioning.provision,
            provisioning.await_agents,
            files.send_files,
            ports.open_ports,
            hooks.set_hooks,
            autostop.apply_autostop,
            jobs.submit_job,
        ],
        undo=[jobs.withdraw_job, halting.begin_rollback, *_HALT, *_UNDO_HALT],
    ),
    RequestKind.START: Workflow(
        [binding.inspect_cluster, provisioning.provision, provisioning.await_agents, autostop.apply_autostop],
        undo=[halting.begin_rollback, *_HALT, *_UNDO_HALT],
    ),
    RequestKind.EXEC: Workflow(
        [jobs.admit_exec, files.send_files, jobs.submit_job], undo=[jobs.withdraw_job]
    ),
    RequestKind.JOBS_LAUNCH: Workflow([managed.vet_jobs]),
    RequestKind.JOIN: Workflow([managed.set_peers, autostop.apply_autostop, jobs.submit_job]),
    RequestKind.CANCEL: Workflow([jobs.cancel_jobs, jobs.await_cancelled], cancellable=False),
    RequestKind.AUTOSTOP: Workflow([binding.bind_cluster, autostop.apply_autostop], cancellable=False),
    RequestKind.STOP: Workflow([halting.begin_stop, *_HALT], undo=_UNDO_HALT, cancellable=False),
    RequestKind.DOWN: Workflow([halting.begin_down, *_HALT], undo=_UNDO_HALT, cancellable=False),
    RequestKind.IDLE: Workflow([halting.begin_if_still_idle, *_HALT], undo=_UNDO_HALT, cancellable=False),
}


def serve() -> None:
    run_worker(Runtime.for_service(PROVISIONER), PROVISIONER, WORKFLOWS)
