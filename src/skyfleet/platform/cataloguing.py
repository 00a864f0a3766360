"""Has a provider write its own price list."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

from skyfleet.blobs import FolderBlobStore
from skyfleet.catalog.reading import parse_catalog
from skyfleet.errors import InvalidError
from skyfleet.providers.protocol import Cataloguing
from skyfleet.providers.registry import provider_class


def build_catalog(cloud: str, folder: Path, regions: Sequence[str], say: Callable[[str], None]) -> Path:
    """A failure leaves the earlier file as it was."""
    provider = provider_class(cloud)
    if not issubclass(provider, Cataloguing):
        raise InvalidError(f"There is no way to build a catalog for {cloud}.")
    provider.write_catalog(text := io.StringIO(), regions, say)
    parse_catalog(cloud, content := text.getvalue().encode())
    FolderBlobStore(folder).put(key := f"{cloud}/vms.csv", io.BytesIO(content))
    (folder / key).chmod(0o644)
    return folder / key
