"""Stored secrets, and the key that they are under."""

import contextlib
import secrets
import threading

import psutil
from cryptography.fernet import Fernet

from tests.beds.fleet import CORE
from tests.beds.teams import Team, listening
from tests.beds.waiting import eventually

MARKER = f"marker-{secrets.token_hex(4)}"


def test_a_name_finds_the_nearest_scope_and_each_reference_form_works(fleet, new_team, tmp_path):
    team, outsider = new_team("local"), new_team("local").user
    team.root.cli("secret", "set", "KEY", "--scope", "global", input=b"from-global")
    team.admin.cli("secret", "set", "workspace.KEY", input=b"\xef\xbb\xbffrom-workspace\r\n")
    team.user.cli("secret", "set", "KEY", input=b"from-personal\n")
    team.user.cli("secret", "set", "PEM", input=b"line one\nline two\n")

    def seen(person, section, run="printf %s $KEY"):
        (tmp_path / "task.yaml").write_text(f"{section}\nrun: {run} > {tmp_path}/seen; echo $KEY")
        ran = person.cli("launch", "-y", "-c", person.name[:3], tmp_path / "task.yaml")
        assert "****" in ran.out and "from-" not in ran.out + ran.err
        return (tmp_path / "seen").read_text()

    assert [seen(person, "secrets: {KEY: null}") for person in (team.user, team.colleague, outsider)] == [
        *("from-personal", "from-workspace", "from-global")
    ]
    assert seen(team.user, "secrets: [secrets:workspace.KEY]") == "from-workspace"
    mounted = "managed_secrets: [global.KEY, {name: PEM, mount_path: ~/key.pem}]"
    assert seen(team.user, mounted, "(stat -c %a ~/key.pem; cat ~/key.pem)") == "600\nline one\nline two\n"

    assert (
        "skyfleet secret set PEM"
        in outsider.cli("jobs", "launch", "-y", tmp_path / "task.yaml", expect=1).err
    )
    assert [(each["name"], each["scope"]) for each in outsider.cli.json("secret", "ls")] == [
        ("KEY", "global")
    ]
    assert "UTF-8" in outsider.cli("secret", "set", "A", input="text".encode("utf-16"), expect=1).err
    assert "65,536 bytes" in outsider.cli("secret", "set", "A", input=b"x" * 70_000, expect=1).err
    assert "name alone" in outsider.cli("secret", "set", "A=hunter22", expect=2).err
    team.root.cli("secret", "delete", "global.KEY")
    assert outsider.cli.json("secret", "ls") == []


def test_a_marker_is_in_no_dump_message_log_trace_reply_or_process_and_outlives_its_key(
    running_fleet, tmp_path
):
    traces, messages, old, new = [], [], *(Fernet.generate_key().decode() for _ in range(2))
    (tmp_path / "task.yaml").write_text(
        "secrets: {STORED: null, GIVEN: null}\nrun: echo $STORED $GIVEN; sleep 600"
    )
    (tmp_path / "given").write_text(f"GIVEN={MARKER}-given")

    def overhear(monitor):
        with contextlib.suppress(Exception):
            messages.extend(monitor.listen())

    with contextlib.ExitStack() as stack:
        collector = stack.enter_context(listening(lambda _, body: (traces.append(body), (200, b""))[1]))
        exporting = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector,
            "OTEL_BSP_SCHEDULE_DELAY": "100",
            "NO_PROXY": "*",
        }
        fleet = stack.enter_context(running_fleet(exporting, encryption_keys=old))
        monitor = stack.enter_context(fleet.redis.client.monitor())
        threading.Thread(target=overhear, args=[monitor], daemon=True).start()
        ada = Team(fleet, "local").admin
        ada.cli("secret", "set", "STORED", input=MARKER.encode())
        ada.cli("webhook", "add", "chat", f"https://hooks.invalid/{MARKER}", "--type", "job.failed_setup")
        shown = ada.cli("jobs", "launch", "-dy", tmp_path / "task.yaml", "--secret-file", tmp_path / "given")
        eventually(lambda: ada.jobs.output(1) == "**** ****\n")
        eventually(lambda: any(b"agent Submit" in batch for batch in traces))
        paths = [
            path
            for path, methods in ada.http.get("/openapi.json").json()["paths"].items()
            if "get" in methods
        ]
        [attempt] = ada.client.job_attempts(1)
        values = {
            "job_id": 1,
            "number": 1,
            "cluster": attempt.cluster_id,
            "name": "chat",
            "request_id": next(ada.client.requests()).id,
        }
        replies = [ada.http.get(path.format(**values), params={"follow": False}).text for path in paths]
        replies.append(ada.http.put("/v1/secrets/personal/A", json={"value": [MARKER]}).text)
        arguments = [process.info["cmdline"] for process in psutil.process_iter(["cmdline"])]
        # An agent keeps its job's secrets while that runs.
        paths = [path for path in fleet.folder.rglob("*") if not path.name.startswith("agent.db")]
        files = {path: path.read_bytes() for path in paths if path.is_file() and not path.is_symlink()}

        assert "STORED" in str(fleet.dump()) and "STORED" in str(replies) and messages
        for place in (*fleet.dump().items(), *messages, *traces, *replies, shown, *arguments, *files.items()):
            assert MARKER not in str(place)

        fleet.environment["SKYFLEET_ENCRYPTION_KEYS"] = f"{new},{old}"
        assert "Moved 0" not in fleet.admin("reseal").out
        assert "Moved 0" in fleet.admin("reseal").out
        fleet.environment["SKYFLEET_ENCRYPTION_KEYS"] = new
        fleet.kill(*CORE)
        fleet.start(*CORE)
        ada.jobs.cancel(1)
        ada.jobs.until(1, "CANCELLED")
        ada.cli("jobs", "retry", "-y", 1)
        eventually(lambda: len(ada.client.job_attempts(1)) == 2 and ada.jobs.get(1).status == "RUNNING")
        eventually(lambda: ada.jobs.output(1) == "**** ****\n")
