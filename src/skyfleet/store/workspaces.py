"""Making and removing workspaces."""

from sqlalchemy import delete, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from skyfleet.errors import ConflictError, NotFoundError
from skyfleet.schemas.identity import SERVICE_MARK
from skyfleet.store import accounts, tokens
from skyfleet.store.tables import (
    Account,
    Command,
    ManagedJob,
    Member,
    QuotaRow,
    Secret,
    Service,
    Stored,
    Token,
    User,
    Webhook,
    Workspace,
)


def add(session: Session, name: str) -> bool:
    """False if it exists."""
    added = insert(Workspace).values(name=name).on_conflict_do_nothing().returning(Workspace.id)
    return session.scalar(added) is not None


def require(session: Session, name: str) -> Workspace:
    if found := session.scalar(select(Workspace).filter_by(name=name, is_removed=False)):
        return found
    raise not_found(name)


def not_found(name: str) -> NotFoundError:
    return NotFoundError(f"Workspace {name} not found. 'skyfleet workspace ls' shows yours.")


def remove(session: Session, workspace: Workspace) -> None:
    """Its row stays, under a name that nobody can take, for its costs and its audit records."""
    session.refresh(workspace, with_for_update=True)  # a new row of its own waits for this
    ours = {"workspace_id": workspace.id}
    for form, query in (
        ("the {} {}", select(Stored.kind, Stored.name).filter_by(**ours)),
        ("the service or pool {}", select(Service.name).filter_by(**ours, ended_at=None)),
        ("job {}", select(ManagedJob.number).filter_by(**ours, ended_at=None)),
        ("an unfinished {} request", select(Command.kind).filter_by(**ours, finished_at=None)),
    ):
        if row := session.execute(query.limit(1)).first():
            raise ConflictError(f"Workspace {workspace.name} still has {form.format(*row)}.")
    for provider in session.scalars(select(Account.provider).filter_by(**ours).where(accounts.is_present)):
        accounts.remove(session, workspace.name, provider)
    for table in (Member, QuotaRow, Webhook):
        session.execute(delete(table).filter_by(**ours))
    service_accounts = select(User.id).where(
        User.name.startswith(workspace.name + SERVICE_MARK, autoescape=True)
    )
    session.execute(
        delete(Secret).where((Secret.holder_id == workspace.id) | Secret.holder_id.in_(service_accounts))
    )
    tokens.revoke(session, Token.workspace_id == workspace.id)
    workspace.name, workspace.is_removed = f"{workspace.name} (removed {workspace.id.hex[:8]})", True
