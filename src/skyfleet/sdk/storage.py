"""Buckets."""

from skyfleet.schemas.requests import RequestKind
from skyfleet.schemas.storage import Deletion
from skyfleet.sdk.connection import connect
from skyfleet.sdk.records import StorageRecord
from skyfleet.sdk.requests import RequestId


def storage_ls(all_users: bool = False) -> RequestId[list[StorageRecord]]:
    return RequestId.answered([StorageRecord.of(bucket) for bucket in connect().buckets(all_users)])


def storage_delete(name: str) -> RequestId[None]:
    """One that Skyfleet did not create is only forgotten."""
    client = connect()
    return RequestId.of(
        client, client.submit(RequestKind.STORAGE_DELETE, None, Deletion(names=[name])), lambda _: None
    )
