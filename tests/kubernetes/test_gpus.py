"""The node's GPUs are extended resources with no device behind them. The other nodes have no kubelet."""

import pytest

from tests.beds import kube


@pytest.mark.parametrize(
    ("resource", "labels", "asked", "devices"),
    [
        ("nvidia.com/gpu", {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB"}, "A100-80GB:2", "0,1"),
        ("amd.com/gpu", {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}, "MI300X:1", "0"),
        (
            "google.com/tpu",
            {
                "cloud.google.com/gke-tpu-accelerator": "tpu-v6e-slice",
                "cloud.google.com/gke-tpu-topology": "2x2",
            },
            "tpu-v6e-4",
            "",
        ),
    ],
)
def test_a_pod_gets_the_accelerators_that_it_names(fleet, launch, name, resource, labels, asked, devices):
    with kube.gpus(4, labels, resource):
        ran = launch("--gpus", asked, task='run: echo "<$CUDA_VISIBLE_DEVICES>"')

        assert f"<{devices}>" in ran.out
        [container] = kube.pods(name)[0]["spec"]["containers"]
        assert container["resources"]["limits"] == {resource: asked[-1]}
        assert "there is no L4; there is " in launch("--gpus", "L4", suffix="-other", expect=1).err
        fleet.cli("down", "-y", name)


def test_each_node_shows_what_is_free(fleet, launch, name):
    silent = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "silent", "labels": {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}},
        "status": {"capacity": {"cpu": "96", "memory": "1Ti", "nvidia.com/gpu": "8"}},
    }
    with kube.gpus(4, {"gpu.nvidia.com/class": "H100_NVLINK_80GB"}), kube.applied(silent):
        launch("--gpus", "H100:3", "--cpus", "0.5")

        table = fleet.cli("gpus", "list", "--infra", "k8s/lab").out
        bed, silent = fleet.cli.json("gpus", "list", "--infra", "k8s/lab")
        unknown = fleet.cli("gpus", "list", "--infra", "k8s/narrow")
        fleet.cli("down", "-y", name)

    assert table.splitlines()[1].split() == ["lab", "H100", "4,", "8", "1", "of", "12"]
    assert (bed["free"]["accelerators"], bed["total"]["cpus"] - bed["free"]["cpus"]) == (1, 0.5)
    assert bed["total"]["memory"] - bed["free"]["memory"] == pytest.approx(0.25, abs=0.01)
    assert (silent["problem"], silent["total"]["memory"], set(silent["free"].values())) == (
        "not ready",
        1024,
        {0},
    )
    assert "? of 4" in unknown.out
    assert "may not list the pods" in unknown.err


def test_unlabelled_gpus_are_labelled_from_what_nvidia_smi_says(fleet, launch, name, tmp_path, configure):
    (tmp_path / "smi").write_text("#!/bin/sh\necho 'NVIDIA A100-PCIE, 81920'\n")
    (tmp_path / "smi").chmod(0o755)
    kube.load_image(
        "bed.local/driver:1", {"bin/sh": "/bin/busybox", "bin/nvidia-smi": tmp_path / "smi"}, tmp_path
    )
    label = ("gpus", "label", "--context", "admin")
    with kube.gpus(2, {}):
        assert "'skyfleet gpus label' adds" in launch("--gpus", "A10G", expect=1).err
        assert "nvidia-smi failed on node bed" in fleet.cli(*label, expect=1).err
        assert kube.ours() == []

        configure(default_images={"probe": "bed.local/driver:1"})
        assert "Node bed has A100-80GB" in fleet.cli(*label).err

        assert kube.ours() == []
        launch("--gpus", "A100-80GB")
        fleet.cli("down", "-y", name)
