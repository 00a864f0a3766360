"""Rewrites a raw `resources` section into one spelling, and spreads its defaults over its alternatives."""

from collections.abc import Callable
from typing import Any, TypeVar

from skyfleet.task import accelerators, infra, units
from skyfleet.task.problems import KeyedError, KeyPath

LISTS = ("any_of", "ordered")
MAX_CANDIDATES = 1000

Value = TypeVar("Value")


def respell(section: dict[str, Any], at: KeyPath = ()) -> dict[str, Any]:
    """One level, not the entries of its lists. Nulls stay: in an entry they clear the outer value."""
    section = dict(section)
    for other, keys in {"gpus": ["accelerators"], "infra": ["cloud", "region", "zone"]}.items():
        if other in section and section[other] is None:
            section = dict.fromkeys(keys) | section
    if (gpus := section.pop("gpus", None)) is not None:
        if section.get("accelerators") is not None:
            raise KeyedError((*at, "gpus"), "says the same as accelerators; keep one")
        section["accelerators"] = gpus
    if str(section.get("accelerators")).lower() == "none" and "accelerators" in section:
        section["accelerators"] = None
    if (place := section.pop("infra", None)) is not None:
        if not isinstance(place, str):
            raise KeyedError(
                (*at, "infra"), "must be one place, such as aws/us-east-1; for a choice, use any_of"
            )
        if any(section.get(key) is not None for key in ("cloud", "region", "zone")):
            raise KeyedError((*at, "infra"), "says the same as cloud, region and zone; keep one")
        section |= _at((*at, "infra"), infra.split, str(place))
    if isinstance(recovery := section.get("job_recovery"), str):
        section["job_recovery"] = None if recovery.lower() == "none" else {"strategy": recovery}
    if isinstance(autostop := section.get("autostop"), str | int | float):
        switch = {"true": True, "yes": True, "false": False, "no": False}.get(str(autostop).lower())
        minutes = _at((*at, "autostop"), units.parse_minutes, autostop) if switch is None else 0
        section["autostop"] = False if switch is False else {"idle_minutes": minutes}
    return section


def spread(section: dict[str, Any]) -> dict[str, Any]:
    """Either one candidate, or nothing but a list of whole candidates."""
    outer = without_nulls(respell(section))
    lists = {key: outer.pop(key) for key in LISTS if key in outer}
    if len(lists) > 1:
        raise KeyedError(("ordered",), "cannot go with any_of; keep one")
    written = outer.get("accelerators")
    choices = [None] if written is None else _at(("accelerators",), accelerators.alternatives, written)
    if not choices:
        raise KeyedError(("accelerators",), "is empty; remove it, or name an accelerator")
    entries: Any
    key, entries = next(iter(lists.items()), ("ordered" if isinstance(written, list) else "any_of", [{}]))
    if not lists and len(choices) == 1:
        return outer
    if lists and len(choices) > 1 and (key == "ordered" or isinstance(written, list)):
        raise KeyedError(("accelerators",), f"has an order that {key} would contradict; put each in an entry")
    if not isinstance(entries, list) or not entries:
        raise KeyedError((key,), "must be a list, with '- ' before each alternative")
    if len(entries) * len(choices) > MAX_CANDIDATES:
        raise KeyedError((key,), f"makes more than the limit of {MAX_CANDIDATES} alternatives")
    own = [_entry(entry, (key, index)) for index, entry in enumerate(entries)]
    # Entries vary fastest, so that the first of each keeps the position that it has in the file.
    return {key: [_over({**outer, "accelerators": choice}, entry) for choice in choices for entry in own]}


def without_nulls(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if value is not None}


def _entry(entry: object, at: KeyPath) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise KeyedError(at, "must be a mapping, such as 'accelerators: A100'")
    for key in LISTS:
        if entry.get(key) is not None:
            raise KeyedError((*at, key), "cannot be nested in another list of alternatives")
    return respell(entry, at)


def _over(outer: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    merged = outer | entry
    if entry.get("cloud") and not outer.get("cloud"):
        # The entry adds the cloud to an outer region or zone, and does not replace them.
        merged |= {key: outer.get(key) for key in ("region", "zone") if entry.get(key) is None}
    if isinstance(outer.get("labels"), dict) and isinstance(entry.get("labels"), dict):
        merged["labels"] = outer["labels"] | entry["labels"]
    return without_nulls(merged)


def _at(key: KeyPath, parse: Callable[[Any], Value], value: object) -> Value:
    try:
        return parse(value)
    except ValueError as error:
        raise KeyedError(key, str(error)) from None
