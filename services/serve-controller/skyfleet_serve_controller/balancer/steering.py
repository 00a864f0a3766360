"""Keeps nginx's configuration in step with the services and their probes, and reports back.

Reading, steering and reporting are apart, so that a database that hangs holds up no change of route.
"""

import asyncio
import dataclasses
import hashlib
import time
from collections import deque
from pathlib import Path
from uuid import UUID

import structlog
from sqlalchemy.exc import SQLAlchemyError

from skyfleet.errors import SkyfleetError
from skyfleet.lifecycle.serving import Report
from skyfleet.nodes.line_owners import LineOwners
from skyfleet.platform.runtime import Runtime
from skyfleet.platform.wakeups import Subscription, Wakeups
from skyfleet.store.services import ROUTES_TOPIC
from skyfleet_serve_controller.balancer import config
from skyfleet_serve_controller.balancer.backends import Backend, Surroundings
from skyfleet_serve_controller.balancer.config import Host
from skyfleet_serve_controller.balancer.door import Door
from skyfleet_serve_controller.balancer.nginx import Nginx
from skyfleet_serve_controller.balancer.records import Records, Site
from skyfleet_serve_controller.balancer.traffic import Traffic
from skyfleet_serve_controller.listening import why_taken

REREAD_SECONDS = 2
# So that a burst of changes is one reload.
GATHERING_SECONDS = 0.02
TICK_SECONDS = 0.5
INSTALL_RETRY_SECONDS = 10

log = structlog.get_logger()


class Steering:
    def __init__(self, runtime: Runtime, folder: Path) -> None:
        self._runtime, self._settings, self._folder = runtime, runtime.settings, folder
        self.records, self.nginx = Records(runtime), Nginx(folder)
        self._sites: dict[UUID, Site] = {}
        self._backends: dict[UUID, dict[int, Backend]] = {}
        self._changed, self._reportable = Subscription(), Subscription()
        self.door = Door(runtime, self._sites, self._serving, self._reportable.woken.set)
        trust_of = self.records.trust_of if self._settings.serve_directly else None
        self._around = Surroundings(folder, LineOwners(runtime), trust_of, self._note_change)
        self._traffic = Traffic(folder / config.ACCESS_LOG, self._settings.serve_window_seconds)
        # What nginx was last given, and whether it has said that it took that.
        self._offered: list[Host] = []
        self._is_loaded = False
        self._generation = 0
        self._problems: dict[UUID, str] = {}
        self._certificate_faults: dict[Path, str | None] = {}
        # By site and replica: since when nginx has had a configuration without it.
        self._out_since: dict[tuple[UUID, int], float] = {}
        self._unsaid: deque[tuple[UUID, str]] = deque(maxlen=1000)
        self._rotations: dict[UUID, str] = {}
        self._has_read = False
        # It has read the services, and nginx serves them.
        self.is_ready = False

    async def run(self) -> None:
        wakeups = Wakeups(self._settings)
        await asyncio.gather(
            wakeups.listen(), self._read_forever(wakeups), self._steer_forever(), self._report_forever()
        )

    def _serving(self, site_id: UUID) -> list[Backend]:
        return [backend for backend in self._backends.get(site_id, {}).values() if backend.is_serving]

    def _note_change(self) -> None:
        self.door.announce()
        self._changed.woken.set()
        self._reportable.woken.set()

    async def _read_forever(self, wakeups: Wakeups) -> None:
        with wakeups.subscribe(ROUTES_TOPIC) as subscription:
            while True:
                try:
                    self._take(await asyncio.to_thread(self.records.sites))
                except SQLAlchemyError as error:
                    log.warning("services_not_read", error=str(error))
                await asyncio.sleep(GATHERING_SECONDS)
                await subscription.wait(REREAD_SECONDS)

    def _take(self, sites: dict[UUID, Site]) -> None:
        if sites == self._sites and self._has_read:
            return
        earlier, self._backends, self._has_read = self._backends, {key: {} for key in sites}, True
        self._sites.clear()
        self._sites.update(sites)
        for site in sites.values():
            for target in site.targets:
                backend = earlier.get(site.id, {}).pop(target.number, None)
                backend = backend or Backend(target, config.hold_socket(self._folder, site), self._around)
                backend.target, self._backends[site.id][target.number] = target, backend
        for backend in (backend for gone in earlier.values() for backend in gone.values()):
            backend.close()
        self._note_change()

    async def _steer_forever(self) -> None:
        while True:
            await self._changed.wait(TICK_SECONDS if self._problems or not self.is_ready else REREAD_SECONDS)
            await asyncio.sleep(GATHERING_SECONDS)
            self.nginx.require_running()
            if not self._has_read:
                continue
            try:
                self.nginx.program = self.nginx.program or await asyncio.to_thread(
                    self._runtime.bundles.nginx, log.info
                )
            except (SkyfleetError, OSError) as error:
                log.warning("nginx_not_installed", error=str(error))
                self._problems = dict.fromkeys(self._sites, " ".join(str(error).split()))
                await asyncio.sleep(INSTALL_RETRY_SECONDS)
            else:
                await self._steer()

    async def _steer(self) -> None:
        hosts, problems, earlier = [], {}, {host.site.id: host for host in self._offered}
        for site in list(self._sites.values()):
            host = Host(
                dataclasses.replace(site, targets=(), has_failed=False), {}, self._certificate_of(site)
            )
            if problem := await self._problem_with(host):
                problems[site.id] = problem
                # It is served on, with the certificate that it had.
                hosts += (
                    [dataclasses.replace(host, certificate=earlier[site.id].certificate)]
                    if site.id in earlier
                    else []
                )
            else:
                hosts.append(host)
        # Nothing waits from here until the load, so all of this is of one moment.
        serving = {host.site.id: self._serving(host.site.id) for host in hosts}
        hosts = [
            dataclasses.replace(
                host, servers={each.address: each.target.capacity for each in serving[host.site.id]}
            )
            for host in hosts
        ]
        leaving = [
            (key, n)
            for key, some in self._backends.items()
            for n, each in some.items()
            if each.target.is_leaving
        ]
        rotations = {key: _describe(backends) for key, backends in serving.items()}
        self._problems = problems
        if hosts != self._offered or not self._is_loaded:
            self._offered, self._generation = hosts, self._generation + 1
            text = config.render(self._settings, self._folder, hosts, self._generation)
            self._is_loaded = await self.nginx.load(text, self._generation)
            if not self._is_loaded:
                log.warning("nginx_not_reloaded")
                return
            for unused in set(self._folder.glob("*.pem")) - {host.certificate for host in hosts}:
                unused.unlink()
        self._out_since = {key: self._out_since.get(key) or time.monotonic() for key in leaving}
        self._unsaid.extend((key, now) for key, now in rotations.items() if now != self._rotations.get(key))
        self._rotations, self.is_ready = rotations, True
        self._reportable.woken.set()

    def _certificate_of(self, site: Site) -> Path | None:
        if not (tls := site.spec.tls) or self._settings.serves_by_name:
            return None
        both = f"{tls.chain.strip()}\n{tls.key.strip()}\n".encode()
        if not (path := self._folder / f"{hashlib.sha256(both).hexdigest()}.pem").exists():
            path.write_bytes(both)
        return path

    async def _problem_with(self, host: Host) -> str | None:
        """nginx takes a configuration whole or not at all, so one service's fault must be kept out of it."""
        if (path := host.certificate) and path not in self._certificate_faults:
            self._certificate_faults[path] = await self.nginx.fault_in(config.trial_of(self._folder, path))
        if path and (fault := self._certificate_faults[path]):
            return f"the balancer refuses its certificate: {fault.rpartition(':')[2].rstrip(')')}"
        if self._settings.serves_by_name:
            return None
        if (port := host.site.port) is None:
            return "it has no port, since it was made when this server used host names"
        is_ours = any(each.site.port == port for each in self._offered)
        return None if is_ours else why_taken(self._settings, port)

    async def _report_forever(self) -> None:
        renewed_at = -float("inf")
        while True:
            await self._reportable.wait(TICK_SECONDS if self._sites else self._settings.lease_seconds / 5)
            await asyncio.sleep(GATHERING_SECONDS)
            self._traffic.read()
            self._unsaid.extend(self._traffic.summaries().items())
            reports = await self._reports()
            try:
                if time.monotonic() - renewed_at >= self._settings.lease_seconds / 5:
                    await asyncio.to_thread(self.records.renew)
                    renewed_at = time.monotonic()
                for site_id, report in self.records.unwritten(reports).items():
                    await asyncio.to_thread(self.records.write, site_id, report)
                while self._unsaid:
                    await asyncio.to_thread(self.records.say, *self._unsaid.popleft())
            except SQLAlchemyError as error:
                log.warning("reports_not_written", error=str(error))

    async def _reports(self) -> dict[UUID, Report]:
        # Until then a client's next request may still be given to it.
        settled = {
            key for key, at in self._out_since.items() if time.monotonic() - at > config.LINGER_SECONDS
        }
        peers = await asyncio.to_thread(self.nginx.peers) if settled else set()
        return {
            key: Report(
                answers={n: each.answer for n, each in backends.items() if each.answer is not None},
                drained=[
                    n for n, each in backends.items() if (key, n) in settled and not each.is_in_use(peers)
                ],
                requests_per_second=self._traffic.rate(key),
                is_holding=self.door.held[key] > 0,
                is_listening=key in self._rotations,
                problem=self._problems.get(key),
            )
            for key, backends in self._backends.items()
        }


def _describe(serving: list[Backend]) -> str:
    each = [
        f"{backend.target.number}{' (through its line)' * (not backend.is_direct)}" for backend in serving
    ]
    return f"In rotation: {', '.join(each)}." if each else "No replica is in rotation, so requests are held."
