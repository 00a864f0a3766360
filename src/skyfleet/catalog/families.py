"""Machines that a task would not want unless it asked, however cheap, told by their names."""

import re

_RULES = {
    "aws": {
        "ARM": r"a1\.|[a-z]+\d+g[a-z]*\.",
        "burstable": r"t\d|[a-z\d]+-flex\.",
        "retired": r"(m[1-4]|c[134]|cc2|cr1|r[34]|i2|d2|hs1)\.",
        "made for one purpose": r"mac|hpc|u-|u7|vt|f\d|dl\d|inf|trn|g\d|gr\d|p\d",
    },
    "gcp": {
        "ARM": r"(t2a|c4a|n4a|a4x)-",
        "burstable": r"f1-|g1-|e2-(micro|small|medium)",
        "a variant": r"a3-edgegpu|.*-nolssd$",
        # Hosts that exist only with their GPUs or TPUs.
        "made for one purpose": r"a\d|g\d|ct\d|[a-z\d]+-\d",
    },
    "azure": {
        "ARM": r"Standard_[A-Z]+\d+[a-z]*p[a-z]*_v",
        "burstable": r"Standard_B",
        "retired": r"Basic_|.*_Promo$|Standard_(A\d|GS?\d|DS?[\d-]+(_v2)?$|F\d+s?$|L\d+s(_v2)?$)",
        # GPU, FPGA, HPC and confidential sizes, and those with some of their cores switched off.
        "made for one purpose": r"Standard_(N|H|PB|DC|EC|[A-Z]+\d+-\d)",
    },
}


def why_unusual(cloud: str, instance_type: str, architecture: str) -> str | None:
    if architecture.lower().startswith(("arm", "aarch")):
        return "ARM"
    return next(
        (why for why, pattern in _RULES.get(cloud, {}).items() if re.match(pattern, instance_type)), None
    )
