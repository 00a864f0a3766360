"""A task's bucket, as an agent is told of it."""

import time
from collections.abc import Mapping

from skyfleet.providers.errors import DeniedError
from skyfleet.schemas.storage import BucketMount
from skyfleet.task.buckets import BucketUrl
from skyfleet.task.storage import CacheOptions, Storage, StorageConfig
from skyfleet_proto import agent_pb2 as pb
from skyfleet_provisioner.buckets.access import Access, Remote, Way

_LARGE_READS = {"vfs_read_chunk_streams": 16, "vfs_read_chunk_size": "32M"}
_PRESETS: dict[str | None, dict[str, object]] = {
    "MODEL_CHECKPOINT_RO": _LARGE_READS | {"read_only": True},
    "MODEL_CHECKPOINT_RW": _LARGE_READS | {"transfers": 8},
    "DATASET_RO": {"read_only": True},
    "DATASET_RW": {"transfers": 16},
}


def first_way(
    access: Access, url: BucketUrl, mount: BucketMount, ways: list[Way], refusals: Mapping[str, str]
) -> tuple[Way, pb.Bucket]:
    """`refusals` says why each of the ways that nodes have tried did not work."""
    told = {}
    for way in ways:
        try:
            if way in refusals:
                told[way] = refusals[way]
            elif bucket := described(access, url, mount, way):
                return way, bucket
        except DeniedError as error:
            told[way] = str(error)
    advice = "Name a remote_identity that may reach it, or have an admin add it to buckets.secrets_file."
    raise DeniedError(
        "\n  ".join(
            [f"The nodes cannot reach {url}. {advice}", *(f"With {way}: {why}" for way, why in told.items())]
        )
    )


def described(access: Access, url: BucketUrl, mount: BucketMount, way: Way) -> pb.Bucket | None:
    options = _cache_options(mount.storage)
    is_read_only = bool(options.pop("read_only", False))
    remote = access.for_node(url, way, is_read_only or mount.storage.mode == "COPY")
    if remote is None:
        return None
    return pb.Bucket(
        path=mount.path,
        mode=pb.Bucket.Mode.Value(mount.storage.mode),
        url=str(url),
        # A node may have no right to create a bucket, which rclone would try before its first write.
        remote=remote.options | {"no_check_container" if url.store == "azure" else "no_check_bucket": "true"},
        remote_path=url.remote_path,
        flags=[f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
        + ["--read-only"] * is_read_only,
        token=_token(remote),
    )


def _cache_options(storage: Storage) -> dict[str, object]:
    config = storage.config or StorageConfig()
    options = _PRESETS.get(storage.type, {}) | (config.mount_cached or CacheOptions()).model_dump(
        exclude_defaults=True
    )
    return options | ({"read_only": True} if config.mount and config.mount.read_only else {})


def _token(remote: Remote) -> pb.BucketToken | None:
    if not (keys := remote.keys) or not keys.expires_at:
        return None
    now, end = time.time(), keys.expires_at.timestamp()
    return pb.BucketToken(
        key_id=keys.key_id,
        secret=keys.secret,
        session=keys.session,
        renew_at=now + (end - now) / 3,
        expires_at=end,
    )
