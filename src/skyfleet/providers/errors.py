"""A provider's failures, named for the caller's next move. `TransientError` means the same place, later."""

from skyfleet.errors import SkyfleetError


class OutOfCapacityError(SkyfleetError):
    """Try another zone, or another machine."""


class QuotaExceededError(OutOfCapacityError):
    """Try another region."""


class DeniedError(SkyfleetError):
    """Only a person can mend this."""

    def __init__(self, problem: str, remedy: str | None = None) -> None:
        super().__init__(problem)
        self.remedy = remedy
