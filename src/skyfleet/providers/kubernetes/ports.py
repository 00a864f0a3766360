"""Reaching a head pod's ports from outside: by a LoadBalancer, an Ingress or the pod's address."""

from collections.abc import Sequence

from skyfleet.lifecycle.reports import Node
from skyfleet.providers.errors import DeniedError
from skyfleet.providers.kubernetes import naming
from skyfleet.providers.kubernetes.api import MissingError, Object
from skyfleet.providers.kubernetes.naming import Namespace
from skyfleet.providers.kubernetes.settings import Settings
from skyfleet.providers.protocol import Endpoints
from skyfleet_proto.conventions import address

MAX_PORTS = 1000


def require_within_limit(ports: Sequence[int], settings: Settings) -> None:
    if len(ports) > MAX_PORTS and settings.ports != "podip":
        raise DeniedError(f"A Service takes at most {MAX_PORTS:,} ports here, and not {len(ports):,}.")


def open_ports(namespace: Namespace, settings: Settings, head: Node, ports: Sequence[int]) -> None:
    require_within_limit(ports, settings)
    if settings.ports == "podip":
        return
    name, labels = naming.companion_name(head.attempt_id), namespace.labels(head.attempt_id)
    uid = namespace.api.call("GET", namespace.path("pods", head.id))["metadata"]["uid"]
    # So that they go with the pod, whoever deletes it.
    owners = [{"apiVersion": "v1", "kind": "Pod", "name": head.id, "uid": uid}]
    metadata = settings.custom_metadata.under({"name": name, "labels": labels, "ownerReferences": owners})
    service = {
        "type": "LoadBalancer" if settings.ports == "loadbalancer" else "ClusterIP",
        "selector": labels | {naming.NODE: "0"},
        "ports": [{"name": f"port-{port}", "port": port} for port in ports],
    }
    _apply(namespace, "services", {"metadata": metadata, "spec": service})
    if settings.ports == "ingress":
        nginx = "nginx.ingress.kubernetes.io"
        metadata["annotations"] |= {f"{nginx}/use-regex": "true", f"{nginx}/rewrite-target": "/$2"}
        paths = [
            {
                "path": f"{_path(namespace, head, port)}(/|$)(.*)",
                "pathType": "ImplementationSpecific",
                "backend": {"service": {"name": name, "port": {"number": port}}},
            }
            for port in ports
        ]
        spec = {"ingressClassName": "nginx", "rules": [{"http": {"paths": paths}}]}
        _apply(namespace, "ingresses", {"metadata": metadata, "spec": spec})


def endpoints(namespace: Namespace, settings: Settings, head: Node, ports: Sequence[int]) -> Endpoints:
    if settings.ports == "podip":
        remark = "These are the pod's own addresses, which only the Kubernetes cluster's network reaches."
        return Endpoints({port: address(head.ip, port) for port in ports}, remark)
    by_ingress, name = settings.ports == "ingress", naming.companion_name(head.attempt_id)
    what = f"The {'Ingress' if by_ingress else 'LoadBalancer Service'} {name}"
    try:
        found = namespace.api.call("GET", namespace.path("ingresses" if by_ingress else "services", name))
    except MissingError:
        return Endpoints({}, f"{what} has been deleted. Launch again with --ports to make it anew.")
    entries = found.get("status", {}).get("loadBalancer", {}).get("ingress") or [{}]
    if not (host := entries[0].get("ip") or entries[0].get("hostname")):
        needed = "the ingress-nginx controller" if by_ingress else "a load balancer controller"
        return Endpoints(
            {},
            f"{what} has no address yet. That can take minutes, and needs {needed} in context "
            f"{namespace.api.context}. Without one, use 'skyfleet port-forward', or launch a new cluster "
            "with --config kubernetes.ports=podip.",
        )
    if by_ingress:
        return Endpoints(
            {port: f"http://{address(host, 80)}{_path(namespace, head, port)}" for port in ports}
        )
    return Endpoints({port: address(host, port) for port in ports})


def _path(namespace: Namespace, head: Node, port: int) -> str:
    return f"/skypilot/{namespace.name}/{head.id.removesuffix('-head')}/{port}"


def _apply(namespace: Namespace, kind: str, body: Object) -> None:
    try:
        namespace.api.call("PATCH", namespace.path(kind, body["metadata"]["name"]), body)
    except MissingError:
        namespace.api.create(namespace.path(kind), body)
