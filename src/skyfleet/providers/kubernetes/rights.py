"""Asks a context whether the server may do there what a launch will need."""

import contextlib
from collections.abc import Callable

from skyfleet.providers.errors import DeniedError
from skyfleet.providers.kubernetes.api import ForbiddenError, MissingError
from skyfleet.providers.kubernetes.naming import Namespace

# A WebSocket is a `get`, and from Kubernetes 1.35 also a `create`.
_NEEDED = ("create pods", "list pods", "watch pods", "delete pods", "get pods/exec", "create pods/exec")
_WANTED = {
    "get pods/portforward": "pods must be reachable by address",
    "create pods/portforward": "pods must be reachable by address",
    "create services": "no port can be opened, and pods cannot find one another by host name",
}


def require(namespace: Namespace, say: Callable[[str], None]) -> None:
    def lack(right: str) -> str:
        return f"In context {namespace.api.context}, the server may not {right} in namespace {namespace.name}"

    for right in _NEEDED:
        if not _has(namespace, right):
            remedy = "Grant the roles in examples/kubernetes/rbac.yaml, or set kubernetes.namespace."
            raise DeniedError(f"{lack(right)}.", remedy)
    _require_existence(namespace)
    for right, consequence in _WANTED.items():
        if not _has(namespace, right):
            say(f"{lack(right)}, so {consequence}.")


def _require_existence(namespace: Namespace) -> None:
    try:
        with contextlib.suppress(ForbiddenError):
            namespace.api.call("GET", f"/api/v1/namespaces/{namespace.name}")
    except MissingError:
        raise DeniedError(
            f"Context {namespace.api.context} has no namespace {namespace.name}.",
            "Create it, or set kubernetes.namespace.",
        ) from None


def _has(namespace: Namespace, right: str) -> bool:
    verb, what = right.split()
    resource, _, part = what.partition("/")
    asked = {"namespace": namespace.name, "verb": verb, "resource": resource, "subresource": part}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    return bool(
        namespace.api.call("POST", path, {"spec": {"resourceAttributes": asked}})["status"]["allowed"]
    )
