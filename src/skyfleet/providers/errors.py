"""A provider's failures, named for the caller's next move. `TransientError` means the same place, later."""

from collections.abc import Mapping

from skyfleet.errors import SkyfleetError, TransientError
from skyfleet.placement.fit import NoOfferError, NoSuchAcceleratorError


class OutOfCapacityError(SkyfleetError):
    """Try another zone, or another machine."""


class QuotaExceededError(OutOfCapacityError):
    """Try another region."""


class DeniedError(SkyfleetError):
    """Only a person can mend this."""

    def __init__(self, problem: str, remedy: str | None = None) -> None:
        super().__init__(problem)
        self.remedy = remedy


class DeniedHereError(DeniedError):
    """Another zone may allow it. If there is none, only a person can mend this."""


class GoneError(DeniedError):
    """Someone has deleted it at the provider."""


class ThrottledError(TransientError):
    """The provider is well, and wants fewer calls. That is never a reason to go elsewhere."""


class UnreachableError(TransientError):
    """A machine cannot be asked, and this says why."""


def no_offer_in(failures: Mapping[str, SkyfleetError]) -> NoOfferError:
    """One refusal from those of a provider's places."""
    places: dict[str, list[str]] = {}
    for place, why in failures.items():
        places.setdefault(str(why), []).append(place)
    told = [
        why if why.startswith(some[0]) else f"in {', '.join(some)}, {why}" for why, some in places.items()
    ]
    lacking = all(isinstance(failure, NoSuchAcceleratorError) for failure in failures.values())
    return (NoSuchAcceleratorError if lacking else NoOfferError)("; ".join(told) or "it has nowhere to run")
