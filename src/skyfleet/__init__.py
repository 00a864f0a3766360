"""Skyfleet runs AI workloads on the compute a team has. `import skyfleet as sky` runs a SkyPilot script."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from skyfleet.sdk.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """The SDK loads on first use, so that the CLI and the services do not pay for it."""
        public = None if name.startswith("_") else importlib.import_module("skyfleet.sdk.public")
        if public is None or name not in public.__all__:
            raise AttributeError(
                f"skyfleet has no {name!r}; docs/coming-from-skypilot.md lists what is missing"
            )
        return getattr(public, name)
