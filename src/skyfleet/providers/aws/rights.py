"""Asks IAM whether the server has each right in `policy.json`."""

import json
from collections.abc import Callable
from pathlib import Path

from skyfleet.providers.aws.errors import ForbiddenError
from skyfleet.providers.aws.sessions import Object, Session
from skyfleet.providers.errors import DeniedError

POLICY = Path(__file__).with_name("policy.json")
# The statements that nothing works without.
_NEEDED = "Launch"


def require(session: Session, say: Callable[[str], None]) -> None:
    if session.identity().arn.endswith(":root"):
        return
    try:
        principal = _principal(session)
        lacking = {
            statement["Sid"]: denied
            for statement in json.loads(POLICY.read_bytes())["Statement"]
            if (denied := _denied(session, principal, statement))
        }
    except ForbiddenError:
        say("Its rights are unchecked, which takes iam:SimulatePrincipalPolicy, and for a role iam:GetRole.")
        return
    for feature, actions in lacking.items():
        if not feature.startswith(_NEEDED):
            say(f"For the policy's {feature}, it lacks {', '.join(actions)}.")
    if needed := [action for sid, some in lacking.items() if sid.startswith(_NEEDED) for action in some]:
        raise DeniedError(
            f"{principal} lacks {', '.join(needed)}.", "Attach the policy that docs/aws.md gives."
        )


def _principal(session: Session) -> str:
    """A session's name leaves out its role's path."""
    arn = session.identity().arn
    if ":assumed-role/" not in arn:
        return arn
    return str(session.call("iam", session.region, "get_role", RoleName=arn.split("/")[1])["Role"]["Arn"])


def _denied(session: Session, principal: str, statement: Object) -> list[str]:
    context = [
        {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
        for condition in statement.get("Condition", {}).values()
        for key, value in condition.items()
    ]
    # One thing that the statement's pattern covers.
    resource = (
        statement["Resource"]
        .replace("ssm:*", f"ssm:{session.region}")
        .replace("::*", f"::{session.identity().account}")
    )
    some = {} if resource == "*" else {"ResourceArns": [resource.replace("*", "any")]}
    reply = session.call(
        "iam",
        session.region,
        "simulate_principal_policy",
        PolicySourceArn=principal,
        ActionNames=statement["Action"],
        ContextEntries=context,
        **some,
    )
    return [
        each["EvalActionName"] for each in reply["EvaluationResults"] if each["EvalDecision"] != "allowed"
    ]
