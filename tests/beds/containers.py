"""Real container engines on lab hosts, and a registry that wants a login."""

import subprocess

from tests.beds import lab as bed
from tests.beds.waiting import eventually

LOCAL_IMAGE, NO_GLIBC_IMAGE = "lab/image:1", "lab/static:1"
LOGIN = {"USERNAME": "puller", "PASSWORD": "open $esame"}

REGISTRY = """
version: 0.1
storage: {{filesystem: {{rootdirectory: {folder}}}}}
http: {{addr: "{address}"}}
auth: {{htpasswd: {{realm: lab, path: {folder}/htpasswd}}}}
"""
# dockerd hands GPUs to whichever program has this name. This one records which were asked for.
NVIDIA_HOOK = """#!/usr/bin/python3
import json, sys
variables = json.load(open(json.load(sys.stdin)["bundle"] + "/config.json"))["process"]["env"]
print(*[each for each in variables if each.startswith("NVIDIA_VISIBLE")][-1:], file=open("/tmp/gpus", "a"))
"""
# Pyxis is not packaged. This has its options, records them, and runs the task on the node itself.
SRUN_WITH_PYXIS = """#!/bin/bash
[ "$1" != --help ] || exec echo "      --container-image=[USER@][REGISTRY#]IMAGE[:TAG]|PATH"
for word; do [[ $word == --container-* ]] && pyxis+=("$word") || slurm+=("$word"); done
printf '%s\\n' "${pyxis[*]}" "$ENROOT_CONFIG_PATH" > /tmp/pyxis
exec /usr/bin/srun "${slurm[@]}"
"""


def registry_of(lab):
    return f"{lab.address}:5000"


def start_registry(lab):
    folder = lab.folder / "registry"
    folder.mkdir()
    hashed = bed.run("perl", "-e", 'print crypt($ARGV[0], q($2b$04$) . "." x 22)', LOGIN["PASSWORD"])
    (folder / "htpasswd").write_text(f"{LOGIN['USERNAME']}:{hashed}\n")
    (folder / "config").write_text(REGISTRY.format(folder=folder, address=registry_of(lab)))
    with (folder / "log").open("w") as log:
        command = [bed.DEBIAN / "bin/docker-registry", "serve", folder / "config"]
        return subprocess.Popen(command, env=bed.CLEAN, stdout=log, stderr=log)


def docker_host(lab):
    """Its engine is root's, and the user is in its group. It also fills the registry."""
    host = lab.host(gpus=4)
    (host.folder / "bin/docker").symlink_to(bed.DEBIAN / "bin/docker")
    host.install("nvidia-container-runtime-hook", NVIDIA_HOOK)
    host.services.append(
        f"echo {{}} > /run/daemon.json; dockerd --config-file /run/daemon.json --data-root /var/tmp/docker "
        f"--group {bed.USER} --bridge none --iptables=false --ip-forward=false --storage-driver vfs "
        f"--cgroup-parent lab-bed --insecure-registry {registry_of(lab)} &"
    )
    host.boot()
    eventually(lambda: host.run("docker ps"), ignoring=AssertionError)
    _import_images(host, "docker")
    private = f"{registry_of(lab)}/private:1"
    host.run(
        f"export DOCKER_CONFIG=/tmp/pusher; docker import -c 'USER worker' {bed.BED}/image.tar {private}\n"
        f"docker login -u {LOGIN['USERNAME']} --password-stdin {registry_of(lab)}\n"
        f"docker push {private}; docker rmi {private}; rm -r $DOCKER_CONFIG",
        input=LOGIN["PASSWORD"],
    )
    return host


def podman_host(lab):
    """Rootless."""
    host = lab.host()
    (host.folder / "bin/podman").symlink_to("/usr/bin/podman")
    host.boot()
    host.run(f"""
        mkdir -p ~/.config/containers; cd ~/.config/containers
        printf '[storage]\\ndriver="vfs"\\n' > storage.conf
        printf '[containers]\\ndefault_ulimits=[]\\n[engine]\\nevents_logger="none"\\n' > containers.conf
        printf '[[registry]]\\nlocation="{registry_of(lab)}"\\ninsecure=true\\n' > registries.conf
    """)
    _import_images(host, "podman")
    return host


def _import_images(host, engine):
    host.run(f"""
        cd /tmp; image={bed.BED}/image.tar
        {engine} import -c 'ENV FROM_IMAGE=yes' -c 'ENTRYPOINT ["false"]' $image {LOCAL_IMAGE}
        mkdir static; tar -C static -xf $image ./bin
        tar -C static -c . | {engine} import - {NO_GLIBC_IMAGE}
    """)
