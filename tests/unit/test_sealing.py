import pytest
from cryptography.fernet import Fernet

from skyfleet.errors import SkyfleetError
from skyfleet.platform.sealing import Sealer


def test_ciphertext_names_its_key_so_an_old_key_can_be_kept_for_reading():
    old, new = (Fernet.generate_key().decode() for _ in range(2))
    sealed = Sealer([old]).seal({"TOKEN": "hunter22"})

    assert "hunter22" not in sealed
    assert Sealer([new, old]).open(sealed) == {"TOKEN": "hunter22"}
    with pytest.raises(SkyfleetError, match=sealed.partition(":")[0]):
        Sealer([new]).open(sealed)
    assert Sealer([new]).open(Sealer([new, old]).seal("fresh")) == "fresh"
