"""Which of a job's tasks wait for which."""

import graphlib
from collections.abc import Sequence

MAX_TASKS = 100


def cycle_in(names: Sequence[str], depends_on: Sequence[Sequence[int]]) -> str | None:
    try:
        graphlib.TopologicalSorter(dict(enumerate(depends_on))).prepare()
    except graphlib.CycleError as error:
        return " needs ".join(names[index] for index in reversed(error.args[1]))
    return None
