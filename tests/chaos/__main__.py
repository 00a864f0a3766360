import dataclasses
import json
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.beds.tampering import switch_off_the_reaper
from tests.chaos.checker import PROMISES, violations
from tests.chaos.trial import Trial


@click.command()
@click.option("--seed", default=1, show_default=True)
@click.option("--faults", default=1000, show_default=True, help="Stop after so many.")
@click.option("--seconds", default=float("inf"), help="Or after so long.")
@click.option("--no-reaper", is_flag=True, help="Switch it off, to see the checker fail.")
def main(seed, faults, seconds, no_reaper):
    """Run a fleet under load and faults, and check its promises. The exit status is 1 if one was broken."""
    if not os.environ.get("LAB_BED_INSIDE"):
        raise click.UsageError("It changes the firewall, so it needs a network of its own: use 'make chaos'.")
    folder, began = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic()
    click.echo(f"Seed {seed}. The services' logs and history.json are in {folder}.")
    trial = Trial(folder, seed, switch_off_the_reaper if no_reaper else None)
    history = trial.run(lambda so_far: len(so_far.faults) >= faults or time.monotonic() - began > seconds)
    (folder / "history.json").write_text(json.dumps(dataclasses.asdict(history), indent=1))
    accepted = [work for work in history.work if work.was_accepted]
    for what, counted in {
        "faults": [fault.split()[0] for _, fault in history.faults],
        "requests": [call.status for call in history.calls if call.request_id],
        "cluster jobs": [work.status for work in accepted if not work.is_managed],
        "managed jobs": [work.status for work in accepted if work.is_managed],
        "services": ["updated" for _ in history.served],
        "attempts": [attempt.cause for work in accepted for attempt in work.attempts],
    }.items():
        click.echo(
            f"{len(counted)} {what}: {', '.join(f'{n} {name}' for name, n in Counter(counted).most_common())}"
        )
    click.echo(f"At most {len(history.most_nodes)} nodes at once, in {time.monotonic() - began:.0f} s.")
    broken = violations(history)
    for name in (promise.__name__ for promise in PROMISES):
        click.echo(
            "\n    ".join([f"{'BROKEN' if name in broken else 'kept':<7}{name}", *broken.get(name, [])[:20]])
        )
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
