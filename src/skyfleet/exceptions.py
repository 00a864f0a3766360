"""What the SDK raises. All are SkyfleetErrors, and a wrong task or argument is a ValueError too."""

from skyfleet.errors import (
    ClusterDoesNotExist,
    ClusterNotUpError,
    ConflictError,
    ForbiddenError,
    InvalidError,
    NotFoundError,
    OverQuotaError,
    RequestCancelled,
    ResourcesMismatchError,
    ResourcesUnavailableError,
    SkyfleetError,
    TooLargeError,
    TransientError,
    UserRequestRejectedByPolicy,
)
from skyfleet.task.problems import TaskError

__all__ = [
    "ClusterDoesNotExist",
    "ClusterNotUpError",
    "ConflictError",
    "ForbiddenError",
    "InvalidError",
    "NotFoundError",
    "OverQuotaError",
    "RequestCancelled",
    "ResourcesMismatchError",
    "ResourcesUnavailableError",
    "SkyfleetError",
    "TaskError",
    "TooLargeError",
    "TransientError",
    "UserRequestRejectedByPolicy",
]
