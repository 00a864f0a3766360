"""The time of a decision, and the next at which it could come out differently."""

from dataclasses import dataclass
from datetime import datetime, timedelta


@dataclass
class Clock:
    now: datetime
    look_again_at: datetime | None = None

    def is_past(self, since: datetime | None, seconds: float | None) -> bool:
        """If not yet, it is looked at again then."""
        if since is None or seconds is None:
            return False
        if (moment := since + timedelta(seconds=seconds)) > self.now:
            self.look_again_at = min(self.look_again_at or moment, moment)
        return moment <= self.now
