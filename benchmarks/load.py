"""HTTP load from wrk, and a server that costs next to nothing beside what is measured."""

import os
import re
import subprocess

BACKEND = """daemon off; pid nginx.pid; error_log stderr; events { worker_connections 4096; }
http { access_log off; keepalive_requests 10000000; server { listen PORT; location / { return 200 ok; } } }"""

_MILLISECONDS = {"us": 0.001, "ms": 1, "s": 1000}


def median_ms(url: str, *flags: str) -> float:
    """Of one connection, so that no request waits for another."""
    [(value, unit)] = re.findall(r"50%\s+([\d.]+)(\w+)", _wrk(url, "-c1", "-d2", *flags))
    return float(value) * _MILLISECONDS[unit]


def per_second(url: str, *flags: str) -> float:
    return float(re.findall(r"Requests/sec:\s+([\d.]+)", _wrk(url, "-c32", "-d4", *flags))[0])


def whole(config: str) -> str:
    """With what nginx needs to run from any folder, as any user."""
    scratch = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi"))
    return "user root root;" * (os.geteuid() == 0) + config.replace("http {", "http {" + scratch)


def _wrk(url: str, *flags: str) -> str:
    report = subprocess.check_output(["wrk", "-t1", "--latency", *flags, url], text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"some requests failed:\n{report}")
    return report
