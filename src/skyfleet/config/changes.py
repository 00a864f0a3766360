"""Turns a change to the sum of some layers into a change of the layers. Pure."""

from collections.abc import Sequence

from skyfleet.config.keys import Layer

_ABSENT = object()


def layers_giving(layers: Sequence[Layer], before: Layer, after: Layer) -> list[Layer]:
    """Each loses what has changed, and a last one has the new values."""
    added = _differing(after, before)
    return [_unchanged(layer, before, after) for layer in layers] + [added] * bool(added)


def _differing(after: Layer, before: Layer) -> Layer:
    found: Layer = {}
    for key, value in after.items():
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            found |= {key: inner} if (inner := _differing(value, before[key])) else {}
        elif value != before.get(key, _ABSENT):
            found[key] = value
    return found


def _unchanged(layer: Layer, before: Layer, after: Layer) -> Layer:
    kept = {}
    for key, value in layer.items():
        if all(isinstance(each, dict) for each in (value, before.get(key), after.get(key))):
            kept[key] = _unchanged(value, before[key], after[key])
        elif before.get(key, _ABSENT) == after.get(key, _ABSENT):
            kept[key] = value
    return kept
