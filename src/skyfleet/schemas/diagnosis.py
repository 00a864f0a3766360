"""What `skyfleet doctor` finds."""

from skyfleet.schemas.common import OpenEnum, Reply


class Verdict(OpenEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


class Finding(Reply):
    check: str
    verdict: Verdict
    detail: str


class Diagnosis(Reply):
    findings: list[Finding]
