"""The chart on `kube-bed`, with `deploy-bed`'s images, and Traefik as the Ingress controller."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from tests.beds import kube
from tests.beds.engines import REPOSITORY
from tests.beds.servers import make_certificate, serving

BED = Path(os.environ.get("DEPLOY_BED_DIR", "/tmp/deploy-bed"))
RELEASE, NAMESPACE, WORKLOADS = "skyfleet", "fleet-system", "fleet-tasks"
# The bed's /etc/hosts has it.
HOST, PORT = kube.NODE, 8443

_LITTLE = {"requests": {"cpu": "10m", "memory": "64Mi"}}
VALUES = {
    "image": {"tag": "compose", "pullPolicy": "Never"},
    "workloads": {"namespaces": [WORKLOADS]},
    "ingress": {"host": HOST},
    "serving": {"domain": "serving.test", "tlsSecret": f"{RELEASE}-tls"},
    "defaults": {"resources": _LITTLE},
    "services": {"api": {"autoscaling": {"enabled": True}}},
    **{store: {"resources": _LITTLE} for store in ("postgres", "redis", "s3")},
}


def helm(verb, values, *flags, namespace=NAMESPACE, expect=0):
    command = [
        BED / "tools/bin/helm",
        verb,
        RELEASE,
        REPOSITORY / "deploy/k8s",
        "-n",
        namespace,
        "-f",
        "-",
        *flags,
    ]
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, check=False)
    assert done.returncode == expect, done.stderr
    return done.stdout + done.stderr


def kubectl(*arguments, **options):
    return kube.kubectl(*arguments, namespace=NAMESPACE, **options)


def pods():
    """The running ones, by name."""
    found = kube.get("pods", "--field-selector", "status.phase=Running", namespace=NAMESPACE)
    return {pod["metadata"]["name"]: pod for pod in found}


def ctr_images(*arguments):
    subprocess.run(["ctr", "-n", "k8s.io", "images", *map(str, arguments)], check=True, capture_output=True)


@contextlib.contextmanager
def site(folder):
    """What a cluster's admin provides. Yields the Ingress's certificate."""
    ctr_images("import", BED / "images.tar")
    kubectl("create", "namespace", NAMESPACE)
    kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
    certificate, key = make_certificate(folder, "ingress", f"DNS:{HOST}")
    kubectl("create", "secret", "tls", f"{RELEASE}-tls", "--cert", certificate, "--key", key)
    flags = [f"--entrypoints.https.address={kube.NODE_IP}:{PORT}", "--entrypoints.https.http.tls"]
    flags += [f"--providers.kubernetesingress.namespaces={NAMESPACE}", "--global.checknewversion=false"]
    for name in ("first", "second"):
        kubectl("create", "-f", "-", input=json.dumps(_volume(folder / name)))
    try:
        with serving(folder, PORT, BED / "tools/bin/traefik", *flags, host=kube.NODE_IP):
            yield certificate
    finally:
        kubectl("delete", "namespace", NAMESPACE, WORKLOADS, "--ignore-not-found", "--wait=false")
        kubectl("delete", "pv", "first", "second", "--wait=false")


def _volume(path):
    path.mkdir()
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [kube.NODE]}]}
    spec = {"capacity": {"storage": "50Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": str(path)}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [here]}}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": path.name}, "spec": spec}
