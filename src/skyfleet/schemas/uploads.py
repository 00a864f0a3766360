from typing import Annotated

from pydantic import Field

from skyfleet.schemas.common import Reply
from skyfleet.task.fields import Model
from skyfleet.task.storage import MountPath

# For all that one task uploads. A server may set a lower limit on the bytes.
MAX_UPLOAD_BYTES = 10 * 2**30
MAX_UPLOAD_FILES = 500_000
MAX_ARCHIVES = 20_000

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$", description="The SHA-256 of an uncompressed tar.")]


class Archive(Model):
    digest: Digest
    size: int = Field(ge=0)


class UploadPlan(Model):
    archives: list[Archive] = Field(max_length=MAX_ARCHIVES)


class MissingArchives(Reply):
    digests: list[str]


class Mount(Model):
    """Uploaded archives, and where on each node to unpack them."""

    path: MountPath
    archives: list[Digest] = Field(max_length=MAX_ARCHIVES)
    is_file: bool = False
