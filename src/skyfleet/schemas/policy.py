"""What an admin policy is asked and answers, in SkyPilot's form. Tasks, configs and users are YAML."""

from enum import StrEnum

from skyfleet.schemas.common import Reply

HIDDEN_SECRET = "<redacted>"
# How a policy's process says that its standard output is the reason for a refusal.
REFUSED_EXIT_CODE = 77


class AdminPolicyRequestName(StrEnum):
    CLUSTER_LAUNCH = "launch"
    CLUSTER_EXEC = "exec"
    JOBS_LAUNCH = "jobs.launch"
    JOBS_POOL_APPLY = "jobs.pool_apply"
    SERVE_UP = "serve.up"
    SERVE_UPDATE = "serve.update"
    # No request has these. Policies written for SkyPilot name them.
    VALIDATE = "validate"
    OPTIMIZE = "optimize"
    JOBS_LAUNCH_CONTROLLER = "jobs.launch_controller"
    JOBS_LAUNCH_CLUSTER = "jobs.launch_cluster"
    SERVE_LAUNCH_CONTROLLER = "serve.launch_controller"
    SERVE_LAUNCH_REPLICA = "serve.launch_replica"


class RequestOptions(Reply):
    cluster_name: str | None
    idle_minutes_to_autostop: int | None
    down: bool
    dryrun: bool


class PolicyAnswer(Reply):
    task: str
    skypilot_config: str


class PolicyQuestion(PolicyAnswer):
    request_name: AdminPolicyRequestName
    request_options: RequestOptions | None = None
    at_client_side: bool = False
    user: str
