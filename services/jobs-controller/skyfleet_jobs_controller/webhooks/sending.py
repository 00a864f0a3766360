"""One signed POST, to an address that has been checked."""

import asyncio
import base64
import functools
import hmac
import ipaddress
import socket
import ssl
import time

import httpx

import skyfleet
from skyfleet.schemas.events import SECRET_PREFIX
from skyfleet_jobs_controller.webhooks.deliveries import TIMEOUT_SECONDS, Parcel, Receipt

_trust = functools.cache(ssl.create_default_context)


class Sender:
    """For one webhook, since its connections are kept by address and were verified for its name."""

    def __init__(self) -> None:
        # A proxy would resolve the name again, and a redirect would lead anywhere.
        self._http = httpx.AsyncClient(verify=_trust(), trust_env=False, timeout=None)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def send(self, parcel: Parcel) -> Receipt:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await self._send(parcel, httpx.URL(parcel.url))
        except TimeoutError:
            return Receipt(parcel.id, error=f"no answer within {TIMEOUT_SECONDS} s")
        except (OSError, UnicodeError):
            return Receipt(parcel.id, error="its name does not resolve")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            return Receipt(parcel.id, error=_in_words(error))

    async def _send(self, parcel: Parcel, url: httpx.URL) -> Receipt:
        name = url.raw_host.decode()
        found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
        addresses = [ipaddress.ip_address(each[4][0]) for each in found]
        allowed = [address for address in addresses if not parcel.tenants.why_unreachable(address)]
        if not allowed:
            return Receipt(parcel.id, error=f"its {parcel.tenants.why_unreachable(addresses[0])}")
        headers = {**_signed(parcel), "Host": url.netloc.decode(), "Content-Type": "application/json"}
        headers["User-Agent"] = f"Skyfleet/{skyfleet.__version__}"
        while True:
            pinned = url.copy_with(host=str(allowed.pop(0)))
            try:
                async with self._http.stream(
                    "POST", pinned, content=parcel.body, headers=headers, extensions={"sni_hostname": name}
                ) as reply:
                    wait = reply.headers.get("retry-after", "")
                    return Receipt(
                        parcel.id, reply.status_code, retry_after=float(wait) if wait.isdecimal() else 0
                    )
            except httpx.ConnectError:
                if not allowed:
                    raise


def _signed(parcel: Parcel) -> dict[str, str]:
    sent_at, key = str(int(time.time())), base64.b64decode(parcel.secret.removeprefix(SECRET_PREFIX))
    signature = hmac.digest(key, f"{parcel.id}.{sent_at}.".encode() + parcel.body, "sha256")
    return {
        "webhook-id": str(parcel.id),
        "webhook-timestamp": sent_at,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def _in_words(error: Exception) -> str:
    """Never what the other end said, which the workspace's admin could otherwise read."""
    if isinstance(error, httpx.ConnectError):
        return (
            "its certificate is not trusted" if "CERTIFICATE_VERIFY_FAILED" in str(error) else "no connection"
        )
    return f"the exchange broke off ({type(error).__name__})"
