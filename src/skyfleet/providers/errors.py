"""A provider's failures, named for the caller's next move. `TransientError` means the same place, later."""

from skyfleet.errors import SkyfleetError


class OutOfCapacityError(SkyfleetError):
    """Try somewhere else."""


class NoOfferError(SkyfleetError):
    """This provider could never run the task; the message says why."""


class DeniedError(SkyfleetError):
    """Only a person can mend this."""
