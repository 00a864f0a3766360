"""One task file run many times: once for each combination of a matrix's values."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from skyfleet.task.fields import Count, VariableName, Word, as_list, spelled

MAX_JOBS = 10_000


def size(matrix: Mapping[str, Sequence[str]], repeats: int = 1) -> int:
    if (jobs := math.prod(map(len, matrix.values())) * repeats) > MAX_JOBS:
        raise ValueError(f"makes {jobs:,} jobs, and a sweep has at most {MAX_JOBS:,}")
    return jobs


def points(matrix: Mapping[str, Sequence[str]], repeats: int) -> Iterator[dict[str, str]]:
    """By the variables' names, with the last changing fastest."""
    names = sorted(matrix)
    for values in itertools.product(*(matrix[name] for name in names)):
        yield from itertools.repeat(dict(zip(names, values, strict=True)), repeats)


def _within_limit(matrix: dict[str, list[str]]) -> dict[str, list[str]]:
    size(matrix)
    return matrix


def _listed(values: object) -> object:
    if isinstance(values, str) and "," in values:
        raise ValueError("has a comma and no brackets; write [a, b] for two values, or ['a, b'] for one")
    if values == []:
        raise ValueError("has no values")
    return as_list(values)


_Values = Annotated[
    list[Annotated[Word, Field(max_length=1024)]],
    Field(min_length=1),
    spelled(_listed, str | float | bool | list[str | float | bool]),
]
Matrix = Annotated[
    dict[VariableName, _Values],
    Field(max_length=16, description="A managed job is run for each combination of these variables' values."),
    AfterValidator(_within_limit),
]
MaxParallel = Annotated[
    Count, Field(ge=1, description="How many of a sweep's jobs may be under way at once.")
]
