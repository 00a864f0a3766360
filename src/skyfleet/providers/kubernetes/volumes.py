"""Persistent volume claims and host paths."""

import contextlib
from collections.abc import Sequence
from uuid import UUID

from skyfleet.lifecycle.volumes import KnownVolume, MountedVolume
from skyfleet.providers.errors import DeniedError, GoneError
from skyfleet.providers.kubernetes import naming
from skyfleet.providers.kubernetes.api import ForbiddenError, MissingError, Object
from skyfleet.providers.kubernetes.naming import Namespace
from skyfleet.schemas.storage import HOST_PATH, VolumeSpec
from skyfleet.task import infra
from skyfleet_proto.agent_pb2 import Link

CLAIMS = "persistentvolumeclaims"
# The default images' user, who could not otherwise write to a new disk.
FS_GROUP = 1000
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


def locate(namespace: Namespace, volume: KnownVolume) -> KnownVolume:
    spec, handle = volume.spec, volume.spec.config.host_path or ""
    config = spec.config.model_copy(update={"namespace": namespace.name})
    if spec.type != HOST_PATH and spec.use_existing:
        if not (claim := _claim(namespace, handle := spec.name)):
            raise DeniedError(f"The namespace {namespace.name} has no claim {spec.name}.")
        modes = claim["spec"]["accessModes"]
        config.access_mode = next((mode for mode in modes if mode == "ReadWriteMany"), modes[0])
        config.storage_class_name = claim["spec"].get("storageClassName")
    elif spec.type != HOST_PATH:
        config.access_mode = config.access_mode or "ReadWriteOnce"
        require_class(namespace, spec)
    placed = spec.model_copy(
        update={"infra": infra.join(spec.cloud, namespace.api.context, None), "config": config}
    )
    return volume.model_copy(update={"spec": placed, "handle": handle})


def require_class(namespace: Namespace, spec: VolumeSpec) -> None:
    """A claim with no class would wait for ever."""
    with contextlib.suppress(ForbiddenError):
        classes = [each["metadata"] for each in namespace.api.items("/apis/storage.k8s.io/v1/storageclasses")]
        names, wanted = [each["name"] for each in classes], spec.config.storage_class_name
        has_default = any(each.get("annotations", {}).get(_DEFAULT_CLASS) == "true" for each in classes)
        if wanted not in names if wanted else not has_default:
            lack = f"storage class {wanted}" if wanted else "default storage class"
            choice = f"set config.storage_class_name to one of {', '.join(names)}" if names else "it has none"
            raise DeniedError(f"Context {namespace.api.context} has no {lack}; {choice}.")


def create(namespace: Namespace, volume: KnownVolume) -> str:
    labels = {naming.DEPLOYMENT: str(namespace.deployment_id), naming.VOLUME: str(volume.id)}
    namespace.api.create(namespace.path(CLAIMS), _manifest(name := _own_name(volume), volume.spec, labels))
    return name


def create_ephemeral(namespace: Namespace, attempt_id: UUID, mounts: Sequence[MountedVolume]) -> None:
    for mount in mounts:
        if mount.is_ephemeral:
            require_class(namespace, mount.volume.spec)
            claim = _manifest(_claim_name(mount, attempt_id), mount.volume.spec, namespace.labels(attempt_id))
            namespace.api.create(namespace.path(CLAIMS), claim)


def delete_ephemeral(namespace: Namespace, attempt_id: UUID) -> None:
    """Kubernetes keeps each until its pods have gone."""
    with contextlib.suppress(ForbiddenError):  # then we could not have made one
        for claim in namespace.api.items(
            namespace.path(CLAIMS), labelSelector=namespace.selector(attempt_id)
        ):
            namespace.api.delete(namespace.path(CLAIMS, claim["metadata"]["name"]))


def users(namespace: Namespace, volume: KnownVolume) -> dict[str, UUID | None]:
    if volume.spec.type == HOST_PATH:
        return {}
    if not _claim(namespace, volume.handle):
        raise GoneError(f"The claim {volume.handle} is no longer in namespace {namespace.name}.")
    found = {}
    for pod in namespace.api.items(
        namespace.path("pods"), fieldSelector="status.phase!=Succeeded,status.phase!=Failed"
    ):
        claims = [
            each.get("persistentVolumeClaim", {}).get("claimName") for each in pod["spec"].get("volumes", ())
        ]
        if volume.handle in claims:
            attempt = pod["metadata"].get("labels", {}).get(naming.ATTEMPT)
            found[f"pod {pod['metadata']['name']}"] = UUID(attempt) if attempt else None
    return found


def delete(namespace: Namespace, volume: KnownVolume) -> bool:
    namespace.api.delete(namespace.path(CLAIMS, _own_name(volume)))
    return not _claim(namespace, _own_name(volume))


def pod_layer(attempt_id: UUID, mounts: Sequence[MountedVolume], container: str) -> Object:
    if not mounts:
        return {}
    sources, places = {}, []
    for mount in mounts:
        spec, name = mount.volume.spec, f"volume-{mount.volume.id.hex[:12]}"
        sources[name] = (
            {"hostPath": {"path": spec.config.host_path, "type": "DirectoryOrCreate"}}
            if spec.type == HOST_PATH
            else {"persistentVolumeClaim": {"claimName": _claim_name(mount, attempt_id)}}
        )
        is_read_only = spec.config.access_mode == "ReadOnlyMany"
        places.append(
            {
                "name": name,
                "mountPath": _mount_path(mount),
                "subPath": mount.sub_path,
                "readOnly": is_read_only,
            }
        )
    return {
        "spec": {
            "volumes": [{"name": name, **source} for name, source in sources.items()],
            "containers": [{"name": container, "volumeMounts": places}],
            "securityContext": {"fsGroup": FS_GROUP, "fsGroupChangePolicy": "OnRootMismatch"},
        }
    }


def links(mounts: Sequence[MountedVolume]) -> list[Link]:
    """Only the agent knows where the image's home is."""
    return [
        Link(path=mount.path, folder=_mount_path(mount)) for mount in mounts if mount.path.startswith("~")
    ]


def _mount_path(mount: MountedVolume) -> str:
    return mount.path.replace("~", "/skyfleet-volumes", 1) if mount.path.startswith("~") else mount.path


def _own_name(volume: KnownVolume) -> str:
    return f"{naming.slug(volume.spec.name)}-{volume.id.hex[:8]}"


def _claim_name(mount: MountedVolume, attempt_id: UUID) -> str:
    return (
        f"{naming.companion_name(attempt_id)}-{mount.volume.spec.name}"
        if mount.is_ephemeral
        else mount.volume.handle
    )


def _claim(namespace: Namespace, name: str) -> Object | None:
    with contextlib.suppress(MissingError):
        return namespace.api.call("GET", namespace.path(CLAIMS, name))
    return None


def _manifest(name: str, spec: VolumeSpec, labels: dict[str, str]) -> Object:
    wanted = {
        "accessModes": [spec.config.access_mode or "ReadWriteOnce"],
        "resources": {"requests": {"storage": f"{spec.size}Gi"}},
        "storageClassName": spec.config.storage_class_name,
    }
    return {"metadata": {"name": name, "labels": spec.labels | labels}, "spec": wanted}
