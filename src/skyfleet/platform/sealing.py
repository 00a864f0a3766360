"""Encryption at rest. A sealed value is `<key id>:<Fernet token>`, so keys can be rotated."""

import hashlib
import hmac
import json
from collections.abc import Sequence
from typing import Any

from cryptography.fernet import Fernet

from skyfleet.errors import SkyfleetError


class Sealer:
    def __init__(self, keys: Sequence[str]) -> None:
        try:
            self._keys = {hashlib.sha256(key.encode()).hexdigest()[:8]: Fernet(key) for key in keys}
        except ValueError:
            raise SkyfleetError(
                "Each of SKYFLEET_ENCRYPTION_KEYS must be 32 random bytes in base64."
            ) from None
        self._fingerprint_key = hashlib.sha256(b"fingerprint:" + keys[0].encode()).digest()

    def seal(self, value: Any) -> str:
        key_id, key = next(iter(self._keys.items()))
        return f"{key_id}:{key.encrypt(json.dumps(value).encode()).decode()}"

    def open(self, sealed: str) -> Any:
        key_id, _, token = sealed.partition(":")
        if key_id not in self._keys:
            raise SkyfleetError(
                f"This was stored under encryption key {key_id}, which the server does not have."
            )
        return json.loads(self._keys[key_id].decrypt(token))

    def fingerprint(self, value: Any) -> str:
        """Keyed, so that a stored fingerprint is no way to guess a secret that went into it."""
        return hmac.new(
            self._fingerprint_key, json.dumps(value, sort_keys=True).encode(), "sha256"
        ).hexdigest()
