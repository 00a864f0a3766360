"""SkyPilot's names for a GPU, from what a driver or a node's label calls it."""

import re
from dataclasses import dataclass

from skyfleet.task import accelerators

_NOT_THE_MODEL = {"NVIDIA", "TESLA", "GEFORCE", "QUADRO", "LAPTOP", "GPU", "GENERATION", "SHARED"}
_NOT_THE_MODEL |= {"AMD", "INSTINCT", "BLACKWELL", "SERVER", "WORKSTATION", "EDITION"}
_BY_LETTERS = {
    name.upper().replace("-", ""): name for names in accelerators.DEVICES.values() for name in names
}
# Models that come in a larger size under another name, and the GB above which it is that.
_LARGER = {"A100": (60, "A100-80GB"), "V100": (24, "V100-32GB")}


@dataclass(frozen=True)
class Gpu:
    index: str
    # SkyPilot's names for it, the most exact first.
    names: tuple[str, ...]

    def is_a(self, name: str) -> bool:
        return name.upper() in (known.upper() for known in self.names)


def parse_nvidia_smi(listing: str) -> list[Gpu]:
    rows = re.findall(r"^(\d{1,4}), ([ -~]+), (\S+)$", listing, re.MULTILINE)
    # Memory is "[N/A]" where the GPU shares the system's.
    return [Gpu(index, gpu_names(name, int(mib) if mib.isdigit() else 0)) for index, name, mib in rows]


def gpu_names(product: str, memory_mib: int = 0) -> tuple[str, ...]:
    """The most exact first: "NVIDIA A100-SXM4-80GB" is A100-80GB and A100."""
    words = [word for word in re.split(r"[\s_-]+", product.upper()) if word and word not in _NOT_THE_MODEL]
    if not words or not re.fullmatch(r"[A-Z]{1,2}\d+[A-Z]?", words[0]):
        joined = "".join(words) or "GPU"
        # Catalogs have both RTXA6000 and A6000.
        return (joined, joined[3:]) if re.match(r"RTXA\d", joined) else (_BY_LETTERS.get(joined, joined),)
    model = _BY_LETTERS.get(words[0], words[0])
    for at, word in enumerate(words):
        if re.match(r"MIG$|\dG\.\d+GB", word):  # a slice is no answer to a request for the whole
            return ("-".join([model, *words[at:]]),)
    stated = [int(word[:-2]) for word in words if re.fullmatch(r"\d{1,4}GB", word)]
    if model in _LARGER and max([memory_mib / 1024, *stated]) > _LARGER[model][0]:
        return _LARGER[model][1], model
    variants = [
        _BY_LETTERS[model + word]
        for word in words
        if word in ("MEGA", "NVL", "SXM") and model + word in _BY_LETTERS
    ]
    return (*variants, model)
