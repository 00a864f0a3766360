"""The procedure of docs/deployment.md, with the real pg_dump and pg_restore."""

import subprocess

from cryptography.fernet import Fernet

from tests.beds.engines import engines
from tests.beds.fleet import CORE, variables
from tests.beds.managed import Jobs
from tests.beds.waiting import eventually


def run(program, *arguments):
    subprocess.run([engines().postgres.with_name(program), *map(str, arguments)], check=True)


def test_an_older_backup_restores_and_what_came_after_it_is_reported_and_left_running(
    fleet, postgres, tmp_path
):
    jobs, wait = Jobs(fleet), f"until [ -e {tmp_path}/$GATE ]; do sleep 0.1; done"
    fleet.cli("secret", "set", "PIN", input=b"hunter22")
    fleet.launch("old", run=f"echo before; {wait}; echo after", envs={"GATE": "first"})
    managed = jobs.submit(f"echo start >>{tmp_path}/starts; {wait}", envs={"GATE": "second"})
    jobs.until(managed, "RUNNING")
    fleet.await_output("old", 1, "before")
    run("pg_dump", "--format=custom", "--file", tmp_path / "backup", fleet.database_url)

    (tmp_path / "first").touch()
    assert fleet.logs("old", 1)[0].status == "SUCCEEDED"
    fleet.output("old", "true")
    fleet.launch("newer")
    [newer] = fleet.nodes("newer")
    fleet.kill(*CORE)

    fleet.database_url = postgres.new_database()
    run(
        "pg_restore",
        "--no-owner",
        "--single-transaction",
        "--dbname",
        fleet.database_url,
        tmp_path / "backup",
    )
    fleet.environment |= variables({"database_url": fleet.database_url})
    fleet.redis.client.flushall()
    other_key = variables({"encryption_keys": Fernet.generate_key().decode()})
    assert "does not have" in fleet.admin("init", token=fleet.token, env=other_key, expect=1).err
    fleet.admin("init", token=fleet.token)
    fleet.start(*CORE, housekeeping_seconds=2)

    job, streams = fleet.logs("old", 1)
    assert (job.status, streams["0-head"]) == ("SUCCEEDED", b"before\nafter\n")
    (tmp_path / "task.yaml").write_text("{secrets: {PIN: null}, run: test $PIN = hunter22}")
    fleet.cli("exec", "old", tmp_path / "task.yaml")
    assert fleet.client.jobs("old")[0].id == 3
    (tmp_path / "second").touch()
    jobs.until(managed, "SUCCEEDED", recoveries=0)
    assert (tmp_path / "starts").read_text() == "start\n"

    eventually(lambda: "no record: 1." in fleet.cli("doctor", expect=None).out)
    assert [(each["id"], each["state"]) for each in fleet.cli.json("orphans")] == [(newer.name, "running")]
    assert "orphan_found" in fleet.log("status-refresher")
    fleet.cli("orphans", "delete", "-y")
    assert not newer.exists()
    fleet.do("down", "old")
