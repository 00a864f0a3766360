"""Claims, which bind to volumes that the test provides, and host paths."""

import contextlib
import json
import uuid

import pytest

from tests.beds import kube
from tests.beds.waiting import eventually


@contextlib.contextmanager
def applied(*manifests):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    kube.kubectl("apply", "-f", "-", input=listed)
    try:
        yield
    finally:
        kube.kubectl("delete", "--wait=false", "--ignore-not-found", "-f", "-", input=listed)


@pytest.fixture
def disks(tmp_path):
    """A storage class with two free volumes."""
    name = f"disks-{uuid.uuid4().hex[:6]}"
    manifests = [
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": name},
            "provisioner": "kubernetes.io/no-provisioner",
        }
    ]
    for number in range(2):
        (folder := tmp_path / f"disk{number}").mkdir()
        folder.chmod(0o777)
        spec = {"capacity": {"storage": "5Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": name}
        spec["hostPath"] = {"path": str(folder)}
        manifests.append(
            {
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": f"{name}-{number}"},
                "spec": spec,
            }
        )
    with applied(*manifests):
        yield name


@pytest.fixture
def apply(fleet, tmp_path):
    def apply(text, *flags, **options):
        (tmp_path / "volume.yaml").write_text(f"infra: k8s/lab\n{text}")
        return fleet.cli("volumes", "apply", "-y", tmp_path / "volume.yaml", *flags, **options)

    return apply


def test_a_claim_outlives_its_clusters_and_an_ephemeral_one_does_not(fleet, launch, apply, name, disks):
    claim = "name: data\ntype: k8s-pvc\nsize: 1Gi\n"
    assert (
        f"no default storage class; set config.storage_class_name to one of {disks}"
        in apply(claim, expect=1).err
    )
    assert "no storage class typo" in apply(claim + "config: {storage_class_name: typo}", expect=1).err
    apply(claim + f"config: {{storage_class_name: {disks}}}")
    ephemeral = f"{{size: 1, config: {{storage_class_name: {disks}}}}}"
    assert "no default storage class" in launch(task="volumes: {/e: {size: 1}}", expect=1).err

    volumes = f"volumes: {{/data: {{name: data, sub_path: a}}, ~/e: {ephemeral}}}"
    launch(task=f"{volumes}\nrun: echo kept > /data/f; touch ~/e/f", context="")

    assert len(kube.get("pvc")) == 2
    assert f"cluster {name} has it" in launch(task="volumes: {/d: data}", suffix="b", expect=1).err
    assert (
        "ties it to kubernetes/lab"
        in launch(task="volumes: {/d: data}", context="spare", suffix="b", expect=1).err
    )
    assert "cannot be given one" in launch(task="volumes: {/other: data}", expect=1).err
    assert "in use" in fleet.cli("volumes", "delete", "-y", "data", expect=1).err
    fleet.cli("down", "-y", name)
    eventually(lambda: len(kube.get("pvc")) == 1)
    assert "kept" in launch(task="volumes: {~/all: data}\nrun: cat ~/all/a/f").out
    fleet.cli("down", "-y", name)
    fleet.cli("volumes", "delete", "-y", "data")
    assert kube.get("pvc") == []


def test_someone_elses_claim_shows_their_pod_and_is_only_forgotten(fleet, launch, apply, disks):
    wanted = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": disks,
        "resources": {"requests": {"storage": "1Gi"}},
    }
    spec = {"containers": [{"name": "c", "image": kube.BARE}], "nodeSelector": {"nowhere": "yes"}}
    spec["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": "theirs"}}]
    with applied(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "theirs"}, "spec": wanted},
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "notebook"}, "spec": spec},
    ):
        assert "has no claim absent" in apply("name: absent\ntype: k8s-pvc", "--use-existing", expect=1).err
        apply("name: theirs\ntype: k8s-pvc\nuse_existing: true")

        assert fleet.cli.json("volumes", "ls")[0]["used_by"] == ["pod notebook"]
        assert "pod notebook has it" in launch(task="volumes: {/d: theirs}", expect=1).err
        fleet.cli("volumes", "delete", "-y", "theirs")

        assert [claim["metadata"].get("deletionTimestamp") for claim in kube.get("pvc")] == [None]


def test_a_host_path_is_shared_by_a_gang(fleet, launch, apply, name, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o777)
    apply(f"name: host\ntype: k8s-hostpath\nconfig: {{host_path: {shared}}}")

    launch("--num-nodes", 2, task="volumes: {/shared: host}\nrun: touch /shared/$SKYPILOT_NODE_RANK")

    fleet.cli("down", "-y", name)
    fleet.cli("volumes", "delete", "-y", "host")
    assert sorted(file.name for file in shared.iterdir()) == ["0", "1"]
