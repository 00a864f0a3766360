"""The event stream and webhooks, whose signatures the standard's own library checks."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from httpx_sse import connect_sse
from standardwebhooks import Webhook

from tests.beds.engines import REPOSITORY, free_port
from tests.beds.teams import listening
from tests.beds.waiting import eventually

LOOPBACK = {"webhook_networks": ["127.0.0.1/32"]}


def deliveries(team, name="hook"):
    return team.admin.call("GET", f"webhooks/{name}/deliveries")["items"]


def test_the_stream_has_no_gap_resumes_across_a_restart_and_is_one_workspaces(fleet, team, new_team):
    new_team().user.launch("theirs")
    with connect_sse(team.viewer.http, "GET", "/v1/events/stream") as source:
        events = source.iter_sse()
        start = int(next(events).id)
        team.user.jobs.submit("sleep 0", whole={"num_jobs": 5})
        seen = [next(event for event in events if event.event == "event").json() for _ in range(4)]
    fleet.kill("api", "jobs-controller")
    fleet.redis.client.flushall()
    fleet.start("api", "jobs-controller")

    resumed = {"Last-Event-ID": str(seen[-1]["id"])}
    with connect_sse(team.viewer.http, "GET", "/v1/events/stream", headers=resumed) as source:
        events = (event.json() for event in source.iter_sse() if event.event == "event")
        while sum(event["type"] == "job.succeeded" for event in seen) < 5:
            seen.append(next(events))

    assert [event["id"] for event in seen] == list(range(start + 1, start + 1 + len(seen)))
    of_first = [
        event["type"] for event in seen if event["type"].startswith("job.") and event["data"]["job_id"] == 1
    ]
    assert (of_first[0], of_first[-1]) == ("job.pending", "job.succeeded")
    listed = team.viewer.cli("workspace", "events", "--after", start, "-o", "json").out
    assert [json.loads(line) for line in listed.splitlines()][: len(seen)] == seen
    assert "theirs" not in team.viewer.cli("workspace", "events").out


def test_a_webhook_is_signed_retried_and_logged_and_a_410_disables_it(team):
    team.configure(tenants=LOOPBACK)
    answers, received = [302, 204], []

    def answer(headers, body):
        received.append((headers["webhook-id"], Webhook(secret).verify(body, dict(headers))))
        return answers.pop(0), b""

    with listening(answer) as url:
        secret = team.admin.cli("webhook", "add", "hook", url, "--type", "job.succ*").out.strip()
        team.user.jobs.submit("sleep 0")
        [delivery] = eventually(lambda: [each for each in deliveries(team) if each["status"] == "SUCCEEDED"])

        assert [each["http_status"] for each in delivery["tries"]] == [302, 204]
        assert received == [(delivery["id"], received[0][1])] * 2
        assert (received[0][1]["type"], received[0][1]["user"]) == ("job.succeeded", team.user.name)
        assert "SUCCEEDED  2" in team.admin.cli("webhook", "deliveries", "hook").out

        answers += [410, 200]
        team.user.jobs.submit("sleep 0")
        eventually(lambda: "disabled" in team.admin.cli("webhook", "ls").out)
        team.admin.cli("webhook", "retry", "hook", deliveries(team)[0]["id"])
        eventually(lambda: deliveries(team)[0]["status"] == "SUCCEEDED")
    team.admin.cli("webhook", "delete", "hook")


def test_a_name_that_resolves_to_an_internal_address_is_not_called_until_the_admin_allows_it(team):
    received = []
    with listening(lambda headers, _: (received.append(headers["host"]), (200, b""))[1]) as url:
        team.admin.cli(
            "webhook", "add", "hook", url.replace("127.0.0.1", "localhost"), "--type", "cluster.up"
        )
        team.user.launch("dev")
        [first, *_] = eventually(lambda: [tried for each in deliveries(team) for tried in each["tries"]])
        assert "not a public one" in first["error"] and received == []

        team.configure(tenants=LOOPBACK)

        assert eventually(lambda: received)[0].startswith("localhost:")


def test_the_example_platform_submits_with_curl_and_hears_of_the_end(fleet, team):
    if not shutil.which("curl"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs curl")
    team.configure(tenants=LOOPBACK)
    folder, port = REPOSITORY / "examples/platform", free_port()
    secret = team.admin.cli(
        "webhook", "add", "portal", f"http://127.0.0.1:{port}", "--type", "job.*"
    ).out.strip()
    token = team.admin.cli("token", "create", "portal", "--service-account", "portal").out.strip()
    environment = team.admin.cli.environment | {"SKYFLEET_TOKEN": token, "WEBHOOK_SECRET": secret}
    command = [sys.executable, folder / "receive.py", str(port)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as receiver:
        try:
            assert "Listening" in receiver.stdout.readline()
            for _ in range(2):
                subprocess.run([folder / "submit.sh", "run-1", "sleep 0"], env=environment, check=True)
            assert "Job 1 (run-1): job.succeeded\n" in iter(receiver.stdout.readline, "")
        finally:
            receiver.kill()
    assert len(team.admin.cli.json("jobs", "queue", "-u")) == 1
