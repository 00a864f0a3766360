"""What the config sections of providers have in common."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from skyfleet.placement.fit import NoOfferError
from skyfleet.providers.errors import DeniedError
from skyfleet.schemas.offers import Offer
from skyfleet.task.explain import explain
from skyfleet.task.resources import Resources


class Section(BaseModel):
    model_config = ConfigDict(defer_build=True, extra="allow")


class Pricing(Section):
    """US dollars an hour for a CPU, a GB and each accelerator."""

    cpu: float = Field(0, ge=0)
    memory: float = Field(0, ge=0)
    accelerators: dict[str, float] = {}

    def applied_to(self, offer: Offer, resources: Resources) -> Offer:
        rates = {name.upper(): rate for name, rate in self.accelerators.items()}
        # An accelerator's rate covers its host, as in SkyPilot.
        price = sum(rates.get(name.upper(), 0) * count for name, count in offer.accelerators.items())
        price = price if offer.accelerators else offer.cpus * self.cpu + offer.memory * self.memory
        if price > (resources.max_hourly_cost or math.inf):
            raise NoOfferError(f"a node costs ${price:.2f}, over max_hourly_cost")
        return offer.model_copy(update={"price": price})


class ProviderSettings(Section):
    name: ClassVar[str]
    # SkyPilot's keys that would change what runs, and that we cannot honour.
    refused: ClassVar[tuple[str, ...]]

    pricing: Pricing = Field(default_factory=Pricing)

    @classmethod
    def of(cls, section: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(section)
        except ValidationError as error:
            key, message = explain(cls, error.errors()[0])
            raise DeniedError(f"{cls.name}.{'.'.join(map(str, key))}: {message}") from None

    def refuse_what_cannot_be_honoured(self) -> None:
        for key in self.refused:
            if (value := (self.model_extra or {}).get(key)) and value != {"enabled": False}:
                raise DeniedError(f"{self.name}.{key} is not supported; remove it to launch.")
