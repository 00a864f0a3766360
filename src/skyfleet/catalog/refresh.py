"""`python -m skyfleet.catalog.refresh BLOB_FOLDER CLOUD` returns at once, and refreshes in the background."""

import os
import sys
from pathlib import Path

if __name__ == "__main__" and not os.fork():
    # After the fork, so that the caller does not wait for them.
    from skyfleet.blobs import FolderBlobStore
    from skyfleet.catalog.library import Catalogs

    Catalogs(FolderBlobStore(Path(sys.argv[1])), None, os.environ.get("SKYFLEET_CATALOG_URL")).refresh(
        sys.argv[2]
    )
