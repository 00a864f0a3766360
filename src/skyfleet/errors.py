"""Errors whose message is written for the user. The SDK shows them as `skyfleet.exceptions`."""


class SkyfleetError(Exception):
    """Shown as it is, with no traceback."""


class NotFoundError(SkyfleetError):
    pass


class ConflictError(SkyfleetError):
    """The request is sound, but not in the state that things are in."""


class InvalidError(SkyfleetError, ValueError):
    pass


class TooLargeError(SkyfleetError):
    pass


class ForbiddenError(SkyfleetError):
    """The caller's role, or a rule of the admin's, does not allow it."""


class TransientError(SkyfleetError):
    """The same call may work later."""


# From here on, but for the last, the names are SkyPilot's, since scripts catch them.


class ClusterDoesNotExist(NotFoundError, ValueError):
    pass


class ClusterNotUpError(ConflictError):
    pass


class ResourcesMismatchError(ConflictError):
    """The task asks for more than its cluster has."""


class ResourcesUnavailableError(SkyfleetError):
    """Nothing fits the task, or nothing that fits has capacity."""


class RequestCancelled(SkyfleetError):
    pass


class UserRequestRejectedByPolicy(ForbiddenError):
    pass


class OverQuotaError(ResourcesUnavailableError, ForbiddenError):
    """Of a workspace or a user here, and not of a cloud's account."""


def kind_of(error: Exception) -> str:
    """The nearest of this module's classes, by name, for a client to raise again."""
    return next(
        (kind.__name__ for kind in type(error).__mro__ if kind.__module__ == __name__), "SkyfleetError"
    )


def of_kind(kind: str | None, message: str) -> SkyfleetError:
    found = globals().get(kind or "")
    return (
        found(message)
        if isinstance(found, type) and issubclass(found, SkyfleetError)
        else SkyfleetError(message)
    )
