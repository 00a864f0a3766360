"""One process's connections to what the fleet shares."""

import asyncio
import contextlib
import contextvars
import functools
import resource
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, TypeVar

import celery
import kombu.exceptions
import redis
import structlog
from redis.backoff import NoBackoff
from redis.retry import Retry
from sqlalchemy import Executable, Row, select
from sqlalchemy.exc import ProgrammingError
from sqlalchemy.orm import Session

from skyfleet.blobs import BlobStore, FolderBlobStore
from skyfleet.bundle.bundles import Bundles
from skyfleet.catalog.library import Catalogs
from skyfleet.errors import SkyfleetError
from skyfleet.platform import telemetry
from skyfleet.platform.sealing import Sealer
from skyfleet.platform.settings import Settings, load_settings
from skyfleet.store import database
from skyfleet.store.tables import Deployment
from skyfleet.store.wakes import JOBS_CONTROLLER

ADVANCE_TASK = "skyfleet.advance"
WAKEUP_CHANNEL = "skyfleet:wakeups"
MAX_DESCRIPTORS = 65_536
REDIS_TIMEOUTS = {"socket_timeout": 5, "socket_connect_timeout": 2, "socket_keepalive": True}

Value = TypeVar("Value")

log = structlog.get_logger()


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.engine = database.connect(settings.database_url.get_secret_value())
        self._reader = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        self.sealer = Sealer([key.get_secret_value() for key in settings.encryption_keys])
        self.blobs: BlobStore = FolderBlobStore(settings.blob_folder)
        self.catalogs = Catalogs(self.blobs, settings.catalog_dir, settings.catalog_url)
        self.bundles = Bundles(settings.runtime_folder or settings.blob_folder / "runtimes")
        redis_url = settings.redis_url.get_secret_value()
        self.redis = redis.Redis.from_url(redis_url, retry=Retry(NoBackoff(), 1), **REDIS_TIMEOUTS)
        self.celery = celery.Celery("skyfleet", broker=redis_url, set_as_current=False, fixups=[])
        # Redis keeps no copy of a delivered message, since Postgres recovers whatever a dead worker held.
        self.celery.conf.update(
            broker_transport_options={**REDIS_TIMEOUTS, "max_retries": 0, "ack_emulation": False},
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            task_ignore_result=True,
            task_publish_retry_policy={"max_retries": 1},
            worker_prefetch_multiplier=1,
            worker_cancel_long_running_tasks_on_connection_loss=True,
            worker_enable_remote_control=False,
        )

    @classmethod
    def for_service(cls, name: str) -> "Runtime":
        runtime = cls(load_settings())
        # A line through a port-forward takes four descriptors, and the usual soft limit is 1,024.
        with contextlib.suppress(ValueError):
            _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, MAX_DESCRIPTORS), hard))
        telemetry.configure(name)
        log.info("service_started", deployment=str(runtime.deployment.id))
        return runtime

    @functools.cached_property
    def deployment(self) -> Deployment:
        with contextlib.suppress(ProgrammingError), self.transaction() as session:
            return session.scalars(select(Deployment)).one()
        raise SkyfleetError("The database is empty. Run 'skyfleet admin init' first.")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Session]:
        """Keep it short, and make no network call inside it. Its signals go out if it commits."""
        with Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session
        self.send(database.signals(session))

    def read(self, query: Executable, **parameters: object) -> Sequence[Row[*tuple[Any, ...]]]:
        """One round trip, where a transaction takes three. On a hot path, build the query only once."""
        with self._reader.connect() as connection:
            return connection.execute(query, parameters).all()

    async def in_transaction(
        self, work: Callable[[Session], Value], threads: Executor | None = None
    ) -> Value:
        def run() -> Value:
            with self.transaction() as session:
                return work(session)

        return await asyncio.get_running_loop().run_in_executor(threads, contextvars.copy_context().run, run)

    def send(self, signals: database.Signals) -> None:
        try:
            for queue, command_id in signals.commands:
                self.celery.send_task(ADVANCE_TASK, args=[str(command_id)], queue=queue, ignore_result=True)
            for task, subject_id in signals.wakes:
                self.celery.send_task(task, args=[str(subject_id)], queue=JOBS_CONTROLLER, ignore_result=True)
            if signals.topics:
                self.redis.publish(WAKEUP_CHANNEL, " ".join(signals.topics))
        except (redis.RedisError, kombu.exceptions.OperationalError) as error:
            log.warning("signal_lost", error=str(error))
