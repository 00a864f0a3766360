"""A service's sealed settings, and where it is reached."""

from skyfleet.platform.runtime import Runtime
from skyfleet.platform.settings import Settings
from skyfleet.store.tables import Service
from skyfleet.task.service import ServiceSpec


def opened(runtime: Runtime, sealed_service: str | None) -> ServiceSpec | None:
    return ServiceSpec.model_validate(runtime.sealer.open(sealed_service)) if sealed_service else None


def endpoint(settings: Settings, service: Service, spec: ServiceSpec | None) -> str | None:
    """None for a pool, and for a service from before the server went from host names to ports."""
    if spec is None or not (service.port or settings.serves_by_name):
        return None
    url = settings.serve_url.format(name=service.label, port=service.port)
    return url.replace("http://", "https://") if spec.tls and not settings.serves_by_name else url
