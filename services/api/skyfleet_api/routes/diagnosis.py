from fastapi import APIRouter

from skyfleet.platform.diagnosis import diagnose
from skyfleet.schemas.diagnosis import Diagnosis
from skyfleet_api.access import RuntimeDep

router = APIRouter(tags=["server"])


@router.get("/diagnosis")
def get_diagnosis(runtime: RuntimeDep) -> Diagnosis:
    """Checks each part of the deployment, from the replica that answers."""
    return diagnose(runtime)
