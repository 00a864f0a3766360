"""Buckets' addresses."""

import re
from dataclasses import dataclass
from typing import Self

AZURE, HUB, S3 = "azure", "hf", "s3"
# By what `store` calls each.
SCHEMES = {
    "s3": "s3",
    "gcs": "gs",
    "azure": "https",
    "r2": "r2",
    "ibm": "cos",
    "oci": "oci",
    "nebius": "nebius",
    "coreweave": "cw",
    "vastdata": "vastdata",
    "hf": "hf",
}

_STORES = {scheme: store for store, scheme in SCHEMES.items()}
_AZURE_HOST = ".blob.core.windows.net"


@dataclass(frozen=True)
class BucketUrl:
    store: str
    name: str
    # Within the bucket.
    path: str = ""
    # Azure's storage account, or IBM's region.
    site: str = ""

    @classmethod
    def parse(cls, url: str) -> Self:
        scheme, _, rest = url.partition("://")
        if (store := _STORES.get(scheme.lower())) is None:
            raise ValueError(f"{scheme}:// is not a kind of bucket; use one of {', '.join(_STORES)}")
        parts, site = [part for part in rest.split("/") if part], ""
        if store in (AZURE, "ibm") and parts:
            site = parts.pop(0)
        if store == AZURE and not re.fullmatch(rf"\w+{re.escape(_AZURE_HOST)}", site):
            raise ValueError(f"an https:// source must be https://ACCOUNT{_AZURE_HOST}/CONTAINER")
        if not parts or not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,254}", parts[0], re.ASCII):
            raise ValueError(f"{url[:80]} names no bucket; a name has letters, digits, '.', '_' and '-'")
        if {".", ".."} & set(parts) or not url.isprintable():
            raise ValueError("a bucket's path cannot hold '.', '..' or a control character")
        return cls(store, parts[0], "/".join(parts[1:]), site.removesuffix(_AZURE_HOST))

    @property
    def remote_path(self) -> str:
        return f"{self.name}/{self.path}".rstrip("/")

    def __str__(self) -> str:
        site = self.site + _AZURE_HOST * (self.store == AZURE)
        return f"{SCHEMES[self.store]}://{'/'.join(filter(None, [site, self.remote_path]))}"
