"""Errors whose message is written for the user."""


class SkyfleetError(Exception):
    """Shown as it is, with no traceback."""


class NotFoundError(SkyfleetError):
    pass


class ConflictError(SkyfleetError):
    """The request is sound, but not in the state that things are in."""


class InvalidError(SkyfleetError):
    pass


class TooLargeError(SkyfleetError):
    pass


class TransientError(SkyfleetError):
    """The same call may work later."""
