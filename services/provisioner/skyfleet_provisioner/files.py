"""Getting a task's uploads onto a cluster's nodes."""

import time
from collections.abc import Iterator
from typing import IO

from skyfleet.blobs import upload_key
from skyfleet.platform.workflow import Again, Outcome, Work
from skyfleet.schemas.requests import ExecRequest, LaunchRequest
from skyfleet_proto import agent_pb2 as pb
from skyfleet_proto.conventions import CHUNK_BYTES
from skyfleet_provisioner import binding
from skyfleet_provisioner.jobs import skips_preparation

# Then the step returns, so that a cancellation is heard.
SENDING_SECONDS = 2


def send_files(work: Work) -> Outcome:
    request = work.body(LaunchRequest)
    wanted = ExecRequest.mounts(request) if skips_preparation(work, request) else request.mounts()
    if not wanted:
        return None
    agent = binding.agent(work)
    missing = agent.sync([pb.Mount(path=m.path, archives=m.archives, is_file=m.is_file) for m in wanted])
    if not missing:
        return None
    work.say("Copying files to the cluster.")
    deadline = time.monotonic() + SENDING_SECONDS
    for digest in missing:
        with work.runtime.blobs.open(upload_key(work.command.workspace_id, digest)) as archive:
            agent.put_archive(_chunks(digest, archive))
        if time.monotonic() > deadline:
            break
    return Again(0)


def _chunks(digest: str, archive: IO[bytes]) -> Iterator[pb.ArchiveChunk]:
    while data := archive.read(CHUNK_BYTES):
        yield pb.ArchiveChunk(digest=digest, data=data)
