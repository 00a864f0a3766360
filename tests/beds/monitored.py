"""Asking a replica's monitor port."""

import httpx


def status_of(port, path):
    try:
        return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False, verify=False).status_code
    except httpx.TransportError:
        return None
