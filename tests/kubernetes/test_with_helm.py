"""The chart, installed under the restricted Pod Security Standard and reached through an Ingress with TLS."""

import base64
import contextlib
import json
import re
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import yaml

import skyfleet
from skyfleet.platform.health import SERVICES
from skyfleet.platform.settings import Settings
from tests.beds import chart, kube, manual, serving
from tests.beds.chart import RELEASE, VALUES, WORKLOADS, helm, kubectl
from tests.beds.cli import Cli, clean_environment
from tests.beds.engines import REPOSITORY
from tests.beds.network_policies import allows
from tests.beds.servers import demands_a_certificate
from tests.beds.ssh import Ssh
from tests.beds.waiting import eventually

pytestmark = pytest.mark.timeout(900)

SMALL = ["-y", "--infra=k8s", "--cpus=0.1", "--memory=0.25", f"--image-id=docker:{kube.BARE}"]
ENDPOINT = f"https://{chart.HOST}:{chart.PORT}"
COMPONENT = "app.kubernetes.io/component"


def keys():
    return json.loads(kubectl("get", "secret", f"{RELEASE}-keys", "-ojson"))["data"]


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chart")
    with chart.site(folder) as certificate:
        helm("install", VALUES, "--wait", "--timeout=4m")
        login = {
            "SKYFLEET_ENDPOINT": ENDPOINT,
            "SKYFLEET_TOKEN": base64.b64decode(keys()["admin-token"]).decode(),
        }
        cli = Cli(
            clean_environment() | login | {"HOME": str(folder), "SSL_CERT_FILE": str(certificate)}, forks=True
        )
        two_each = ", ".join(f"2 {service}" for service in SERVICES)
        eventually(lambda: two_each in cli("doctor").out, ignoring=AssertionError, seconds=120)
        cli("launch", "-c", "kept", *SMALL)
        yield cli


@contextlib.contextmanager
def again_and_again(act, pause):
    """Yields the list of its results."""
    results, enough = [], threading.Event()

    def repeat():
        while not enough.wait(pause):
            results.append(act())

    with ThreadPoolExecutor(1) as thread:
        repeating = thread.submit(repeat)
        try:
            yield results
        finally:
            enough.set()
        repeating.result()


def upgrade(values, components):
    before = {
        pod["metadata"]["uid"]
        for pod in chart.pods().values()
        if pod["metadata"]["labels"][COMPONENT] in components
    }
    assert len(before) >= len(components)
    helm("upgrade", values, "--wait", "--timeout=5m")
    eventually(lambda: before.isdisjoint(pod["metadata"]["uid"] for pod in chart.pods().values()), seconds=90)


# They are never run together, and each needs a fresh release.
@pytest.mark.parametrize(
    "stores",
    [(), pytest.param(("postgres", "redis", "s3"), marks=pytest.mark.long)],
    ids=["services", "stores_too"],
)
def test_upgrades_replace_every_pod_with_no_failed_call_and_no_lost_line(cli, tmp_path, stores):
    count = (
        "for ((n = 1; ; n++)); do echo line $n; [ -e /tmp/enough ] && break; sleep 0.1; done; echo last $n"
    )
    cli("jobs", "launch", "-d", "-n", "counter", *SMALL, count)
    eventually(lambda: cli.json("jobs", "queue")[0]["status"] == "RUNNING")
    [counter] = [
        pod["metadata"]["name"]
        for pod in kube.get("pods", namespace=WORKLOADS)
        if "kept" not in pod["metadata"]["name"]
    ]
    services = serving.Services(None, tmp_path, kube.SMALL_WITH_PYTHON)
    site = {"Host": cli("serve", "up", "-y", services.file(replicas=1)).out.split("https://")[-1].strip()}

    def call_the_service():
        return serving.call(ENDPOINT, "POST", headers=site).status_code

    eventually(lambda: call_the_service() == 200)
    follower, keys_before = cli.spawn("jobs", "logs", 1), keys()
    trusting = ssl.create_default_context(cafile=cli.environment["SSL_CERT_FILE"])
    bearer = {"Authorization": f"Bearer {cli.environment['SKYFLEET_TOKEN']}"}
    chart.ctr_images(
        "tag", "--force", "docker.io/library/skyfleet:compose", "docker.io/library/skyfleet:next"
    )
    newer = VALUES | {"image": VALUES["image"] | {"tag": "next"}}

    with (
        ThreadPoolExecutor(1) as thread,
        httpx.Client(base_url=ENDPOINT, headers=bearer, verify=trusting, timeout=30) as http,
    ):
        heard = thread.submit(follower.communicate)
        try:
            with (
                again_and_again(call_the_service, 0.1) as served,
                again_and_again(lambda: cli("exec", "kept", "echo ran").out.count("ran"), 2) as execs,
                again_and_again(
                    lambda: cli("jobs", "launch", *SMALL, "echo ran").out.count("ran"), 8
                ) as jobs,
            ):
                # This client tries nothing twice, which it could not do while the one Postgres restarts.
                with again_and_again(lambda: http.get("/v1/clusters").status_code, 0.05) as statuses:
                    upgrade(newer, SERVICES)
                more = {"resources": {"requests": {"cpu": "11m", "memory": "64Mi"}}}
                if stores:
                    upgrade(newer | dict.fromkeys(stores, more), stores)
            kube.kubectl("exec", counter, "--", "touch", "/tmp/enough", namespace=WORKLOADS)
            said, complaints = heard.result(90)
        finally:
            follower.kill()

    assert follower.returncode == 0, complaints
    [last] = re.findall(rb"last (\d+)", said)
    assert list(map(int, re.findall(rb"line (\d+)", said))) == list(range(1, int(last) + 1))
    assert (set(statuses), set(served), set(execs), set(jobs)) == ({200}, {200}, {1}, {1})
    assert [sum(task["recoveries"] for task in job["tasks"]) for job in cli.json("jobs", "queue")] == [0] * (
        len(jobs) + 1
    )
    assert keys() == keys_before
    assert {pod["status"]["containerStatuses"][0]["restartCount"] for pod in chart.pods().values()} == {0}
    print(f"{len(statuses)} + {len(served)} calls, {len(execs)} execs, {len(jobs)} jobs, {int(last)} lines")
    cli("serve", "down", "-ay")


def test_ssh_passes_through_the_ingress(cli):
    cli("api", "login", "--endpoint", ENDPOINT, "--token", cli.environment["SKYFLEET_TOKEN"])
    ssh = Ssh(cli, SSL_CERT_FILE=cli.environment["SSL_CERT_FILE"])
    assert ssh("kept", "cat", input=b"there and back").stdout == b"there and back"


def test_the_network_policies_allow_each_flow_that_there_is_and_nothing_from_a_task(cli):
    cli("exec", "kept", "true")
    policies = kube.get("networkpolicies", namespace=chart.NAMESPACE)
    labels = {pod["status"]["podIP"]: pod["metadata"]["labels"] for pod in chart.pods().values()}
    # The answer's half of each entry, which has the pod's address in place of the Service's.
    entries = re.findall(
        r"dport=\d+ src=(\S+) dst=(\S+) sport=(\d+)",
        subprocess.check_output(["conntrack", "-L", "-p", "tcp"], text=True),
    )
    flows = {
        (source, target, int(port)) for target, source, port in entries if {source, target} <= labels.keys()
    }

    assert {port for _, _, port in flows} == {5432, 6379, 8333, 46581}
    assert all(allows(policies, labels[source], labels[target], port) for source, target, port in flows)
    ports = (5432, 6379, 8333, 46580, 46581, 46582, 46590)
    open_to_all = {
        (its[COMPONENT], port)
        for its in labels.values()
        for port in ports
        if allows(policies, None, its, port)
    }
    assert open_to_all == {("api", 46580), ("balancer", 46590)}
    assert demands_a_certificate(chart.pods()[f"{RELEASE}-s3-0"]["status"]["podIP"], 18333)


def test_only_two_services_have_rights_and_those_are_the_examples(cli):
    def may(service, namespace):
        account = f"system:serviceaccount:{chart.NAMESPACE}:{RELEASE}-{service}"
        asked = ["kubectl", "auth", "can-i", "create", "pods", "-n", namespace, "--as", account]
        return subprocess.run(asked, capture_output=True, check=False).returncode == 0

    allowed = {(s, n) for s in SERVICES for n in (WORKLOADS, chart.NAMESPACE, "default") if may(s, n)}
    assert allowed == {("provisioner", WORKLOADS), ("status-refresher", WORKLOADS)}
    example, ours = (REPOSITORY / "examples/kubernetes/rbac.yaml").read_text(), helm("template", VALUES)
    rules = [
        {each["kind"]: each["rules"] for each in yaml.safe_load_all(text) if "rules" in each}
        for text in (example, ours)
    ]
    assert rules[0] == rules[1]
    budgets = kube.get("poddisruptionbudgets", namespace=chart.NAMESPACE)
    assert [budget["status"]["disruptionsAllowed"] for budget in budgets] == [1] * len(SERVICES)


@pytest.mark.long
def test_a_backup_restores(cli, tmp_path):
    manual.follow("Back up the chart", tmp_path, namespace=chart.NAMESPACE)
    cli("secret", "set", "LATER", input=b"than the backup")
    manual.follow("Restore the chart", tmp_path, namespace=chart.NAMESPACE)

    assert "LATER" not in eventually(lambda: cli("secret", "ls"), ignoring=AssertionError).out
    assert "again" in cli("exec", "kept", "echo again").out
    assert yaml.safe_load((tmp_path / "skyfleet-keys.yaml").read_text())["data"] == keys()


def test_with_external_stores_nothing_is_bundled_or_generated_and_the_settings_are_whole():
    values = {
        "existingSecret": "ours",
        "postgres": {"existingSecret": "pg", "isPooled": True},
        "redis": {"existingSecret": "redis", "sentinels": ["a:26379", "b:26379"]},
        "s3": {"url": "s3://bucket/prefix", "region": "eu-west-1"},
        "settings": {"max_upload_bytes": 1_000_000, "oidc_scopes": "openid: #1"},
    }
    rendered = helm("template", values)
    objects = list(yaml.safe_load_all(rendered))
    assert not {"StatefulSet", "Secret", "Ingress"} & {each["kind"] for each in objects}
    kube.kubectl("create", "--dry-run=client", "--validate=strict", "-f", "-", input=rendered, namespace="")
    [container] = next(each for each in objects if each["kind"] == "Deployment")["spec"]["template"]["spec"][
        "containers"
    ]
    given = {
        each["name"].removeprefix("SKYFLEET_").lower(): each.get("value", "from a Secret")
        for each in container["env"]
        if each["name"].startswith("SKYFLEET_")
    }
    settings = Settings(**{name: value for name, value in given.items() if value})
    assert (settings.database_is_pooled, settings.redis_sentinels) == (True, ["a:26379", "b:26379"])
    assert (settings.max_upload_bytes, settings.oidc_scopes) == (1_000_000, "openid: #1")
    assert (settings.serve_url, settings.serve_last_port) == (
        "http://skyfleet-balancer.fleet-system.svc:{port}",
        30020,
    )
    assert container["image"] == f"skyfleet:{skyfleet.__version__}"


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"services": {"api": {"replica": 3}}}, "replica"),
        ({"s3": {"url": "bucket"}}, "s3/url"),
        ({"workloads": {"namespaces": [chart.NAMESPACE]}}, "the release's own namespace"),
    ],
)
def test_wrong_values_are_refused_by_name(values, complaint):
    assert complaint in helm("template", values, expect=1)
