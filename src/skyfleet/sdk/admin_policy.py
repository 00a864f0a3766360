"""What an admin's policy is written with, whether the server runs its class or calls its URL."""

import abc
import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import yaml

from skyfleet.schemas.policy import AdminPolicyRequestName, PolicyAnswer, PolicyQuestion, RequestOptions
from skyfleet.sdk.resources import plain
from skyfleet.sdk.tasks import Task


class Config(dict[str, Any]):
    def get_nested(self, keys: Sequence[str], default_value: Any = None) -> Any:
        value: Any = self
        for key in keys:
            if not isinstance(value, dict) or key not in value:
                return default_value
            value = value[key]
        return copy.deepcopy(value)

    def set_nested(self, keys: Sequence[str], value: Any) -> None:
        section: dict[str, Any] = self
        for key in keys[:-1]:
            section = section.setdefault(key, {})
        section[keys[-1]] = value


@dataclass(frozen=True)
class User:
    id: str
    name: str


@dataclass
class UserRequest:
    task: Task
    skypilot_config: Config
    request_name: AdminPolicyRequestName
    request_options: RequestOptions | None = None
    at_client_side: bool = False
    user: User | None = None
    client_api_version: int | None = None
    client_version: str | None = None

    @classmethod
    def decode(cls, body: str) -> Self:
        """For a policy's own HTTP server: `body` is the string that the request's JSON holds."""
        question = PolicyQuestion.model_validate(json.loads(body))
        return cls(
            Task.from_yaml_config(yaml.safe_load(question.task)),
            Config(yaml.safe_load(question.skypilot_config)),
            question.request_name,
            question.request_options,
            user=User(**yaml.safe_load(question.user)),
        )


@dataclass
class MutatedUserRequest:
    task: Task
    skypilot_config: dict[str, Any]

    def encode(self) -> str:
        return PolicyAnswer(
            task=yaml.safe_dump(self.task.to_yaml_config(reveal_secrets=True)),
            skypilot_config=yaml.safe_dump(plain(self.skypilot_config)),
        ).model_dump_json()


class AdminPolicy(abc.ABC):
    @classmethod
    @abc.abstractmethod
    def validate_and_mutate(cls, user_request: UserRequest) -> MutatedUserRequest:
        """Raise to refuse. The user is shown the exception's message."""
