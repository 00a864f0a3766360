"""What a task asks for. These models accept every spelling and hold one."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    SerializationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from skyfleet.task import units

MAX_NODES = 1024
# Linux refuses to start a program with a longer variable.
MAX_VALUE_BYTES = 128 * 1024 - 1024
MAX_IDLE_MINUTES = 10 * 365 * 24 * 60
WORKDIR = "~/sky_workdir"
REVEAL_SECRETS = {"reveal_secrets": True}

WaitFor = Literal["jobs_and_ssh", "jobs", "none"]


class Model(BaseModel):
    # Built on first use, since a CLI call needs few of them and pays for each.
    model_config = ConfigDict(defer_build=True, extra="forbid", hide_input_in_errors=True)


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text[:80]!r} is not allowed: {rule}")
        return text

    return AfterValidator(check)


def _storable(text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("holds a NUL byte, or bytes that are not UTF-8")
    return text


def _scalar_as_text(value: object) -> object:
    if value is None:
        raise ValueError("has no value; give one here or on the command line")
    if isinstance(value, dict | list):
        raise ValueError("must be one value; put it in quotes if the brackets are part of it")
    text = value.get_secret_value() if isinstance(value, SecretStr) else str(value)
    if len(_storable(text).encode()) > MAX_VALUE_BYTES:
        raise ValueError(f"is over the limit of {MAX_VALUE_BYTES} bytes; send it as a file mount")
    return text


def _mount_path(path: str) -> str:
    if not path or ".." in path.split("/"):
        raise ValueError("a mount's path cannot be empty or contain '..'")
    if re.match(r"\w+://|~[^/]", path):
        raise ValueError("a mount's path must be absolute, relative to the workdir, or start with ~/")
    anchored = path if path.startswith(("/", "~")) else f"{WORKDIR}/{path}"
    root, *parts = anchored.split("/")
    if not (parts := [part for part in parts if part not in ("", ".")]):
        raise ValueError(f"cannot mount over {path} itself; name something inside it")
    return "/".join([root, *parts])


Text = Annotated[str, AfterValidator(_storable)]
TaskName = Annotated[
    str,
    BeforeValidator(_scalar_as_text),
    _matching(
        r"(?=.{1,255}$)[A-Za-z0-9]+([._-]{1,2}[A-Za-z0-9]+)*",
        "use letters and digits, joined by one or two of '.', '_' and '-'",
    ),
]
ClusterName = Annotated[
    str,
    _matching(
        r"[A-Za-z]([A-Za-z0-9._-]{0,126}[A-Za-z0-9])?",
        "a cluster's name starts with a letter, ends with a letter or digit, may have '-', '_' and '.' "
        "inside, and has at most 128 characters",
    ),
]
VariableName = Annotated[
    str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "use letters, digits and '_', and no digit first")
]
MountPath = Annotated[Text, AfterValidator(_mount_path)]


class Autostop(Model):
    idle_minutes: Annotated[int, BeforeValidator(units.parse_minutes), Field(le=MAX_IDLE_MINUTES)] = 0
    down: bool = False
    wait_for: WaitFor = "jobs_and_ssh"


class Resources(Model):
    infra: Text | None = None
    cpus: Annotated[str, BeforeValidator(lambda value: str(units.parse_cpus(value)))] | None = None
    memory: Annotated[str, BeforeValidator(lambda value: str(units.parse_memory(value)))] | None = None
    accelerators: dict[str, float] | None = None
    # False cancels a running cluster's autostop; None leaves it as it is.
    autostop: Autostop | Literal[False] | None = None

    @field_validator("infra")
    @classmethod
    def _canonical_infra(cls, infra: str | None) -> str | None:
        if infra is None:
            return None
        cloud, *place = (part.strip() for part in infra.split("/"))
        if not all([cloud, *place]):
            raise ValueError(f"{infra!r} has an empty part; write cloud, cloud/region or cloud/region/zone")
        return "/".join([{"k8s": "kubernetes"}.get(cloud.lower(), cloud.lower()), *place])

    @field_validator("accelerators", mode="before")
    @classmethod
    def _one_accelerator(cls, value: object) -> dict[str, float] | None:
        if value is None:
            return None
        if isinstance(value, dict):
            value = [name if count is None else f"{name}:{count}" for name, count in value.items()]
        choices = value if isinstance(value, list) else [value]
        if len(choices) != 1:
            raise ValueError("a choice of accelerators is not supported yet; name one, such as A100:8")
        return dict([units.parse_accelerator(str(choices[0]))])

    @field_validator("autostop", mode="before", json_schema_input_type=Autostop | bool | int | str | None)
    @classmethod
    def _any_autostop(cls, value: Any) -> Autostop | Literal[False] | None:
        if value is None or value is False:
            return value
        if isinstance(value, dict | Autostop):
            return Autostop.model_validate(value)
        return Autostop(idle_minutes=0 if value is True else units.parse_minutes(value))

    @property
    def cloud(self) -> str | None:
        cloud = (self.infra or "*").partition("/")[0]
        return None if cloud == "*" else cloud

    @property
    def gpu_count(self) -> float:
        return sum((self.accelerators or {}).values())


class TaskSpec(Model):
    """The part of a task that means the same on any machine, and so can go to the server."""

    name: TaskName | None = None
    num_nodes: int = Field(1, ge=1, le=MAX_NODES)
    setup: Text | None = None
    run: Text | None = None
    envs: dict[VariableName, Annotated[str, BeforeValidator(_scalar_as_text)]] = {}
    secrets: dict[VariableName, Annotated[SecretStr, BeforeValidator(_scalar_as_text)]] = {}
    resources: Resources = Field(default_factory=Resources)

    @field_serializer("secrets", when_used="json")
    def _masked_unless_asked(self, secrets: dict[str, SecretStr], info: SerializationInfo) -> dict[str, str]:
        reveal = info.context == REVEAL_SECRETS
        return {name: value.get_secret_value() if reveal else str(value) for name, value in secrets.items()}

    @model_validator(mode="after")
    def _no_name_twice(self) -> Self:
        if both := self.envs.keys() & self.secrets.keys():
            raise ValueError(f"{min(both)} is in both envs and secrets; keep one")
        return self


class Task(TaskSpec):
    """A task with the paths that only its author's machine can resolve."""

    workdir: Text | None = None
    file_mounts: dict[MountPath, Text] = {}

    def spec(self) -> TaskSpec:
        return TaskSpec.model_construct(**{name: getattr(self, name) for name in TaskSpec.model_fields})
