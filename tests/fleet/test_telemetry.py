import http.server
import json
import threading
from collections import defaultdict

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.beds.cli import Cli
from tests.beds.waiting import eventually

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
ON_THE_SERVER = {
    ("skyfleet-api", "POST /v1/clusters/{name}/launch"),
    ("skyfleet-provisioner", "command launch"),
    ("skyfleet-provisioner", "provision"),
    ("skyfleet-provisioner", "agent Submit"),
    ("skyfleet-agent", "job"),
}


@pytest.fixture(scope="module")
def receiver():
    """The variables that point at it, and each trace's spans by service and name."""
    traces = defaultdict(lambda: defaultdict(list))

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            batch = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            for group in batch.resource_spans:
                [service] = [
                    a.value.string_value for a in group.resource.attributes if a.key == "service.name"
                ]
                for span in (span for scope in group.scope_spans for span in scope.spans):
                    traces[span.trace_id.hex()][service, span.name].append(span)
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        yield (
            {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "100", "NO_PROXY": "*"},
            traces,
        )
        server.shutdown()


@pytest.fixture(scope="module")
def fleet(running_fleet, receiver):
    with running_fleet(environment=receiver[0]) as fleet:
        yield fleet


def trace_of_launch(fleet, name, variables):
    """By the JSON logs, which must agree."""
    Cli(fleet.cli.environment | variables, forks=True)("launch", "-y", "-c", name, "true")
    [request] = fleet.client.requests(cluster=name, at_most=1)
    logs = [fleet.log("api"), fleet.log("provisioner"), (fleet.nodes(name)[0] / "agent.log").read_text()]
    by_log = [
        {
            line.get("trace_id")
            for line in map(json.loads, log.splitlines())
            if line.get("request_id") == str(request.id)
        }
        for log in logs
    ]
    [trace_id] = by_log[0]
    assert by_log == [{trace_id}] * 3
    return trace_id


def test_a_launch_is_one_tree_of_spans_from_the_cli_to_the_agent(fleet, receiver, name):
    exporting, traces = receiver
    trace = traces[trace_of_launch(fleet, name, exporting)]

    def has_every_parent():
        spans = [span for same in list(trace.values()) for span in same]
        return {span.parent_span_id for span in spans} - {span.span_id for span in spans} == {b""}

    eventually(lambda: trace.keys() >= ON_THE_SERVER and has_every_parent())
    assert not trace["skyfleet-cli", "skyfleet launch"][0].parent_span_id


def test_a_cli_with_no_collector_still_makes_one_trace_or_joins_a_pipelines(fleet, receiver, name):
    own = receiver[1][trace_of_launch(fleet, name, {})]
    eventually(
        lambda: own.keys() >= ON_THE_SERVER | {("skyfleet-api", "GET /v1/requests/{request_id}/stream")}
    )

    given = {"TRACEPARENT": f"00-{TRACE_ID}-b7ad6b7169203331-01"}
    assert trace_of_launch(fleet, f"{name}b", given) == TRACE_ID
