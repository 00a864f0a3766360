"""A provider's records, as sealed rows."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from sqlalchemy import bindparam, delete, select
from sqlalchemy.dialects.postgresql import insert

from skyfleet.platform.runtime import Runtime
from skyfleet.store import accounts
from skyfleet.store.tables import Account, ProviderRecord

_UNDER = select(ProviderRecord.key, ProviderRecord.sealed_value).where(
    ProviderRecord.account_id == bindparam("account"),
    ProviderRecord.key >= bindparam("first"),
    ProviderRecord.key <= bindparam("last"),
)


class AccountRecords:
    def __init__(self, runtime: Runtime, account_id: UUID) -> None:
        self._runtime = runtime
        self.account_id = account_id

    def keys(self, prefix: str) -> list[str]:
        return list(self._sealed(prefix))

    def read(self, prefix: str) -> dict[str, Any]:
        return {key: self._runtime.sealer.open(sealed) for key, sealed in self._sealed(prefix).items()}

    def add(self, key: str, value: Any, scope: str | None) -> Any:
        sealed = self._runtime.sealer.seal(value)
        tenancy = {
            column.key: select(column).where(Account.id == self.account_id).scalar_subquery()
            for column in (Account.workspace_id, Account.owner_id)
        }
        statement = (
            insert(ProviderRecord)
            .values(account_id=self.account_id, key=key, sealed_value=sealed, scope=scope, **tenancy)
            .on_conflict_do_update(index_elements=["account_id", "key"], set_={"key": key})
            .returning(ProviderRecord.sealed_value)
        )
        with self._runtime.transaction() as session:
            accounts.hold(session, self.account_id)
            return self._runtime.sealer.open(session.execute(statement).scalar_one())

    def change(self, key: str, change: Callable[[Any], Any]) -> Any:
        locked = select(ProviderRecord).filter_by(account_id=self.account_id, key=key).with_for_update()
        with self._runtime.transaction() as session:
            if (record := session.scalar(locked)) is None:
                return None
            value = change(self._runtime.sealer.open(record.sealed_value))
            record.sealed_value = self._runtime.sealer.seal(value)
            return value

    def remove(self, key: str) -> None:
        with self._runtime.transaction() as session:
            session.execute(delete(ProviderRecord).filter_by(account_id=self.account_id, key=key))

    def _sealed(self, prefix: str) -> dict[str, str]:
        rows = self._runtime.read(_UNDER, account=self.account_id, first=prefix, last=prefix + "\U0010ffff")
        return {row.key: row.sealed_value for row in rows}
