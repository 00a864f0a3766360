"""The proxies that could carry a service's requests, before the same server. Each must be on the PATH.

With SKYPILOT_PYTHON, also SkyPilot's balancer from there, for which the server plays the controller.
That one listens on every address, so give this a network of its own.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask

from benchmarks import load
from tests.beds.engines import free_port
from tests.beds.waiting import eventually

baseline = FastAPI()
_client = httpx.AsyncClient(base_url=os.environ.get("BACKEND", ""), trust_env=False)


@baseline.get("/{path:path}")
async def forward(request: Request, path: str) -> StreamingResponse:
    reply = await _client.send(_client.build_request("GET", path, headers=request.headers), stream=True)
    return StreamingResponse(
        reply.aiter_raw(), reply.status_code, reply.headers, None, BackgroundTask(reply.aclose)
    )


def start_nginx(folder: Path, config: str) -> "subprocess.Popen[bytes]":
    folder.mkdir()
    (folder / "nginx.conf").write_text(load.whole(config))
    return subprocess.Popen(["nginx", "-p", folder, "-e", "stderr", "-c", "nginx.conf"])


def start(name: str, folder: Path, port: int, backend: str) -> "subprocess.Popen[bytes]":
    if name == "nginx":
        config = f"""daemon off; pid nginx.pid; worker_processes 2; error_log stderr; events {{}}
            http {{ access_log off; upstream u {{ server {backend}; keepalive 64; }}
            server {{ listen 127.0.0.1:{port};
            location / {{ proxy_pass http://u; proxy_buffering off; }} }} }}"""
        return start_nginx(folder, config)
    folder.mkdir()
    (folder / "haproxy.cfg").write_text(
        "defaults\n mode http\n timeout connect 1s\n timeout client 9s\n timeout server 9s\n"
        f"listen only\n bind 127.0.0.1:{port}\n server one {backend}\n"
    )
    routes = {
        "routers": {"r": {"rule": "PathPrefix(`/`)", "service": "s"}},
        "services": {"s": {"loadBalancer": {"servers": [{"url": f"http://{backend}"}]}}},
    }
    (folder / "routes.yaml").write_text(json.dumps({"http": routes}))
    command = {
        "HAProxy": "haproxy -f haproxy.cfg",
        "Traefik": f"traefik --entrypoints.web.address=127.0.0.1:{port} "
        "--providers.file.filename=routes.yaml --global.checknewversion=false",
        "Caddy": f"caddy reverse-proxy --from http://127.0.0.1:{port} --to {backend}",
        "SkyPilot's": f"{os.environ.get('SKYPILOT_PYTHON')} -m sky.serve.load_balancer "
        f"--controller-addr http://{backend} --load-balancer-port {port}",
        "FastAPI and httpx": f"{sys.executable} -m uvicorn --port {port} --no-access-log "
        f"--app-dir {Path.cwd()} {__spec__.name}:baseline",
    }[name]
    environment = os.environ | {"BACKEND": f"http://{backend}", "HOME": str(folder)}
    return subprocess.Popen(
        command.split(), cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def answering(port: int) -> str:
    url = f"http://127.0.0.1:{port}/"
    eventually(lambda: httpx.get(url, trust_env=False).is_success, ignoring=httpx.TransportError)
    return url


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        backend = f"127.0.0.1:{(port := free_port())}"
        replicas = json.dumps({"replica_info": {f"http://{backend}": {}}})
        as_controller = (
            f"{backend}; default_type application/json; location /controller {{ return 200 '{replicas}'; }}"
        )
        server = start_nginx(Path(scratch, "backend"), load.BACKEND.replace("PORT;", as_controller))
        stack.enter_context(server)
        stack.callback(server.terminate)
        floor = load.median_ms(answering(port))
        print("| Proxy | Adds at the median | Requests a second | PSS |\n| --- | --- | --- | --- |")
        peer = ["SkyPilot's"] * ("SKYPILOT_PYTHON" in os.environ)
        for name in ("nginx", "HAProxy", "Traefik", "Caddy", "FastAPI and httpx", *peer):
            with start(name, Path(scratch, name), port := free_port(), backend) as proxy:
                try:
                    added, rate = load.median_ms(url := answering(port)) - floor, load.per_second(url)
                    family = [parent := psutil.Process(proxy.pid), *parent.children()]
                    mib = sum(each.memory_full_info().pss for each in family) / 2**20
                finally:
                    proxy.terminate()
            print(f"| {name} | {added:.2f} ms | {rate:,.0f} | {mib:.0f} MiB |", flush=True)


if __name__ == "__main__":
    main()
