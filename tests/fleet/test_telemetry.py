import http.server
import json
import threading

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.beds.waiting import eventually

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


def test_one_trace_follows_a_request_through_celery_to_the_agent(running_fleet):
    spans = set()

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            batch = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            for group in batch.resource_spans:
                service = next(
                    a.value.string_value for a in group.resource.attributes if a.key == "service.name"
                )
                found = [span for scope in group.scope_spans for span in scope.spans]
                spans.update((service, span.name) for span in found if span.trace_id.hex() == TRACE_ID)
            self.send_response(200)
            self.end_headers()

    collector = http.server.HTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    exporting = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
        "OTEL_BSP_SCHEDULE_DELAY": "100",
        "NO_PROXY": "*",
    }
    with collector, running_fleet(environment=exporting) as fleet:
        traced = {"traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01"}
        request = fleet.http.post(
            "/v1/clusters/traced/launch", json={"task": {"run": "true"}}, headers=traced
        ).json()
        expected = {
            ("skyfleet-api", "POST /v1/clusters/{name}/launch"),
            ("skyfleet-provisioner", "command launch"),
            ("skyfleet-provisioner", "provision"),
            ("skyfleet-provisioner", "agent Submit"),
            ("skyfleet-agent", "job"),
        }
        eventually(lambda: expected <= spans)

        for log in (
            fleet.log("api"),
            fleet.log("provisioner"),
            (fleet.nodes("traced")[0] / "agent.log").read_text(),
        ):
            lines = [json.loads(line) for line in log.splitlines()]
            assert {line["trace_id"] for line in lines if line.get("request_id") == request["id"]} == {
                TRACE_ID
            }
        collector.shutdown()
