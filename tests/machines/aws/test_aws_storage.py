"""Buckets and volumes, with a real rclone, FUSE and ext4 on the nodes."""

import re

import pytest

from tests.beds.aws.wire import KEY, ROLES_KEY, Refusal
from tests.beds.waiting import eventually

MARKER = ".skyfleet-bucket"


@pytest.fixture
def theirs(aws, name):
    """A bucket that Skyfleet did not create."""
    s3 = aws.client("s3")
    s3.create_bucket(Bucket=(bucket := f"theirs-{name}"))
    for key in ("top", "data/a b", "data/deep/c"):
        s3.put_object(Bucket=bucket, Key=key, Body=f"in {key}\n".encode())
    return bucket


def test_a_spot_job_checkpoints_is_preempted_recovers_in_another_region_and_leaves_nothing(
    fleet, aws, jobs, tmp_path
):
    job_id = jobs.launch(
        tmp_path,
        """
        resources: {infra: aws, use_spot: true, job_recovery: FAILOVER}
        file_mounts:
          /checkpoints: {name: run-7, mode: MOUNT_CACHED, persistent: false}
        config:
          hooks: [{run: echo by the hook > /checkpoints/last-words, events: [preemption]}]
        run: |
          if [ -e /checkpoints/step ]; then cat /checkpoints/*; exit; fi
          echo step 41 > /checkpoints/step; sleep 600
        """,
    )
    eventually(lambda: "run-7" in aws.buckets() and "step" in aws.objects("run-7"))
    assert "bucket run-7" in fleet.admin("disable", "-y", "aws", expect=1).err
    [first] = aws.ec2.living()
    aws.ec2.refusals = {"us-east-1": "InsufficientInstanceCapacity"}

    first.has_notice = True
    eventually(lambda: "last-words" in aws.objects("run-7"))
    aws.ec2.reclaim(first)

    job = jobs.until(job_id, "SUCCEEDED")
    assert jobs.output(job_id) == "by the hook\nstep 41\n"
    assert (first.region, job.tasks[0].recoveries) == ("us-east-1", 1)
    assert [call.region for call in aws.made("RunInstances")] == ["us-east-1"] * 3 + ["us-west-2"]
    eventually(lambda: not aws.contents() and "run-7" not in aws.buckets())
    [cost] = [each for each in fleet.cli.json("cost-report", "--by", "job") if each["job_id"] == job_id]
    assert 0.1 < cost["total_cost"] / cost["node_hours"] < 0.2


def test_each_mode_reaches_each_node_with_a_token_for_that_bucket_alone(
    fleet, aws, launch, name, theirs, tmp_path
):
    (tmp_path / "local/sub").mkdir(parents=True)
    (tmp_path / "local/sub/ü; x").write_text("sent\n")
    task = f"""
        num_nodes: 2
        file_mounts:
          ~/copy: s3://{theirs}/data
          ~/one: s3://{theirs}/top
          ~/shown: {{source: s3://{theirs}, config: {{mount: {{read_only: true}}}}}}
          /made: {{name: made-{name}, source: ./local}}
        run: |
          cat ~/copy/deep/c ~/one "$HOME/shown/data/a b" /made/sub/*; ls -A /made
          touch ~/shown/new 2>/dev/null || echo refused
          echo $SKYPILOT_NODE_RANK > /made/rank$SKYPILOT_NODE_RANK
          grep -rsl '{KEY}-secre[t]' ~ || echo no secret
    """

    ran = launch(task)

    for line in ("in data/deep/c", "in top", "in data/a b", "sent", "refused", "no secret"):
        assert len(re.findall(f"{line}$", ran.out, re.MULTILINE)) == 2, line
    assert MARKER not in ran.out
    assert ran.err.count("with a token for this bucket") == 4
    assert aws.objects(f"made-{name}").keys() == {MARKER, "sub/ü; x", "rank0", "rank1"}
    assert f"in use by cluster {name}" in fleet.cli("storage", "delete", "-y", "made-*", expect=1).err
    fleet.enrol("eve", "elsewhere", token := "e" * 40, providers=["aws"])
    (tmp_path / "eve.yaml").write_text(f"file_mounts: {{/loot: {{name: made-{name}}}}}")
    assert "another workspace's" in fleet.cli_for(token)("launch", "-y", tmp_path / "eve.yaml", expect=1).err
    fleet.cli("stop", "-y", name)
    fleet.cli("start", "-y", name)
    assert fleet.output(name, "cat /made/rank1") == "1\n"
    fleet.cli("down", "-y", name)
    assert len(aws.objects(f"made-{name}")) == 4
    fleet.cli("storage", "delete", "-y", "made-*")
    assert f"made-{name}" not in aws.buckets()


def test_a_job_is_not_finished_until_its_cached_writes_are_in_the_bucket(fleet, aws, launch, name, theirs):
    def refuse_writes(call):
        if call.action == "PUT":
            raise Refusal("AccessDenied", "not now", 403)

    aws.before = refuse_writes
    task = f"file_mounts: {{/out: {{source: s3://{theirs}/out, mode: MOUNT_CACHED}}}}"
    launch(f"{task}\nrun: echo a > /out/f; echo b >> /out/f", "-d")

    fleet.await_output(name, 1, "waiting for cached writes")
    assert fleet.job_statuses(name) == ["RUNNING"]
    aws.before = lambda _: None
    assert fleet.logs(name, 1)[0].status == "SUCCEEDED"
    assert aws.objects(theirs)["out/f"] == b"a\nb\n"


def test_a_bucket_that_we_did_not_create_is_never_deleted(fleet, aws, launch, name, theirs):
    s3, replaced = aws.client("s3"), f"replaced-{name}"
    ran = launch(f"file_mounts: {{/a: {{name: {theirs}, persistent: false}}, /b: {{name: {replaced}}}}}")
    assert "is kept in spite of persistent: false" in ran.err
    fleet.cli("down", "-y", name)
    s3.put_object(Bucket=replaced, Key=MARKER, Body=b"another deployment's")

    assert "left it as it is" in fleet.cli("storage", "delete", "-y", replaced).err

    eventually(lambda: not fleet.cli.json("storage", "ls"))
    assert len(aws.objects(theirs)) == 3
    assert replaced in aws.buckets()


def test_a_node_tries_its_identity_a_token_and_no_credentials_in_turn(fleet, aws, launch, name, theirs):
    aws.client("iam").create_instance_profile(InstanceProfileName=name)
    task, role = (
        f"file_mounts: {{~/d: s3://{theirs}/data}}\nrun: cat ~/d/deep/c",
        f"--config=aws.remote_identity={name}",
    )

    def ways(**options):
        return re.findall(r"Copying s3.*, with (.*)\.", launch(task, role, **options).err)

    aws.roles_buckets = {theirs}
    assert ways() == ["the node's own identity"]
    assert {call.key for call in aws.calls if call.service == "s3"} == {ROLES_KEY}
    aws.roles_buckets = set()
    assert ways() == ["the node's own identity", "a token for this bucket"]
    aws.allowed -= {"sts:GetFederationToken"}
    refused = launch(task, role, expect=1).err
    assert all(part in refused for part in ("cannot reach", "sts:GetFederationToken", "With no credentials"))
    aws.public_buckets = {theirs}
    assert ways()[-1] == "no credentials"


def test_a_mount_outlives_its_token_and_its_rclone(fleet, aws, launch, name, theirs):
    aws.token_seconds = 8
    ran = launch(f"file_mounts: {{/m: {{source: s3://{theirs}}}}}")
    aws.token_seconds = None
    assert "The server renews it" in ran.err

    eventually(lambda: len(aws.made("GetFederationToken")) > 1)
    aws.tokens = dict([aws.tokens.popitem()])

    assert eventually(lambda: fleet.output(name, "cat /m/top 2>/dev/null || :")) == "in top\n"
    fleet.output(name, "pkill -KILL rclone")
    assert fleet.output(name, "cat /m/data/deep/c") == "in data/deep/c\n"


def test_without_fuse_a_mount_names_copy(fleet, launch, theirs):
    task = f"file_mounts: {{/m: {{source: s3://{theirs}}}}}"

    ran = launch(task, "--config=aws.post_provision_runcmd=rm /dev/fuse", expect=1)

    assert re.search("needs FUSE.*mode: COPY", ran.err)


def test_an_ebs_volume_pins_its_task_has_one_writer_and_outlives_its_cluster(fleet, aws, launch, name):
    apply = (
        "volumes",
        "apply",
        "-y",
        "-n",
        "scratch",
        "--type",
        "aws-ebs",
        "--infra",
        "aws/us-west-2/usw2-az1",
    )
    fleet.cli(*apply, "--size", "10Gi")
    fleet.cli(*apply, "--size", "10")
    assert "its size is 10" in fleet.cli(*apply, "--size", "20", expect=1).err
    task = "volumes: {/data: {name: scratch, sub_path: a/b}, ~/tmp: {size: 5}}\nrun: "

    assert "ties it to aws/us-west-2" in launch(task, "--infra", "aws/us-east-1", expect=1).err
    assert "Only one node" in launch(task, "--num-nodes", 2, expect=1).err
    ran = launch(task + "echo kept > /data/note; touch ~/tmp/x; df --output=fstype /data ~/tmp/")
    assert ran.out.count("ext4") == 2
    assert f"cluster {name} has it" in launch(task, cluster=f"{name}b", expect=1).err
    assert len(aws.made("RunInstances")) == len(aws.made("CreateVolume")) == 1
    assert f"in use by cluster {name}" in fleet.cli("volumes", "delete", "-y", "scratch", expect=1).err
    assert f"cluster {name}" in fleet.cli("volumes", "ls").out
    fleet.enrol("cody", "default", token := "c" * 40, role="user")
    cody = fleet.cli_for(token)
    assert cody.json("volumes", "ls") == []
    assert f"cluster {name}" in cody("volumes", "ls", "-u").out
    aws.allowed -= {"ec2:DescribeVolumes"}
    assert "unknown" in fleet.cli("volume", "ls").out
    aws.reset()

    fleet.cli("down", "-y", name)
    assert "volume scratch" in fleet.admin("disable", "-y", "aws", expect=1).err
    assert "kept" in launch("volumes: {/all: scratch}\nrun: cat /all/a/b/note").out
    fleet.cli("down", "-y", name)

    aws.allowed -= {"ec2:DeleteVolume"}
    fleet.cli(*apply[:4], "spare", *apply[5:], "--size", "1")
    assert fleet.cli("volumes", "delete", "-y", "--all", expect=1).err.count("is tried again") == 2
    assert re.search("DELETING.*ec2:DeleteVolume", fleet.cli("volumes", "ls").out)
    aws.reset()
    eventually(lambda: not fleet.cli.json("volumes", "ls"))


def test_an_existing_volume_is_never_formatted_or_deleted(fleet, aws, launch):
    ec2 = aws.client("ec2")
    volume_id = ec2.create_volume(AvailabilityZone="us-east-1b", Size=7)["VolumeId"]
    apply = ("volumes", "apply", "-y", "--type", "aws-ebs", "--use-existing", "-n")
    assert "has no volumes" in fleet.cli(*apply, "absent", expect=1).err
    fleet.cli(*apply, volume_id)

    assert f"mounting {volume_id}" in launch(f"volumes: {{/data: {volume_id}}}", expect=1).err

    assert "Skyfleet did not create it" in fleet.cli("volumes", "delete", "-y", "--all").err
    eventually(lambda: ec2.describe_volumes(VolumeIds=[volume_id])["Volumes"][0]["State"] == "available")
    ec2.delete_volume(VolumeId=volume_id)
