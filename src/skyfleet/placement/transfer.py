"""What it costs to move data out of a cloud."""

from collections.abc import Mapping
from dataclasses import dataclass

from skyfleet.task.storage import scheme_of

# List prices for the first tier of internet egress, in US dollars for a GB. The others charge nothing.
EGRESS = {"aws": 0.09, "gcp": 0.12, "azure": 0.087}
_CLOUD_OF_SCHEME = {"s3": "aws", "gs": "gcp"}


@dataclass(frozen=True)
class Data:
    cloud: str | None
    gigabytes: float

    @classmethod
    def from_inputs(cls, inputs: Mapping[str, float]) -> "Data":
        uri, gigabytes = next(iter(inputs.items()), ("", 0))
        return cls(
            "azure" if ".blob.core.windows.net" in uri else _CLOUD_OF_SCHEME.get(scheme_of(uri) or ""),
            gigabytes,
        )

    def cost_to(self, cloud: str) -> float:
        return 0 if cloud == self.cloud else self.gigabytes * EGRESS.get(self.cloud or "", 0)
