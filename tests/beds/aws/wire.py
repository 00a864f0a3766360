"""A call as the emulator sees it, and replies in AWS's forms."""

import json
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from werkzeug.wrappers import Response

REGIONS = ("us-east-1", "us-west-2")
# The server's, another account's, the tests' own, and the one that an instance profile gives.
KEY, STRANGERS_KEY, ADMINS_KEY, ROLES_KEY = "server", "stranger", "admin", "role"


class Refusal(Exception):
    def __init__(self, code, message="as the test has it", status=400):
        self.code, self.message, self.status = code, message, status

    def reply_to(self, call):
        error = f"<Error><Code>{self.code}</Code><Message>{escape(self.message)}</Message></Error>"
        bodies = {"ec2": f"<Response><Errors>{error}</Errors></Response>", "s3": error}
        bodies |= dict.fromkeys(["sts", "iam"], f"<ErrorResponse>{error}</ErrorResponse>")
        return Response(
            bodies.get(call.service, json.dumps({"__type": self.code, "message": self.message})), self.status
        )


@dataclass
class Call:
    service: str
    region: str
    action: str
    key: str
    parameters: dict
    # AWS_SDK_UA_APP_ID, if the caller has one.
    caller: str

    @classmethod
    def of(cls, request, body):
        signed = re.search(
            r"Credential=([^/]+)/\d+/([^/]+)/([^/]+)/", request.headers.get("Authorization", "")
        )
        key, region, service = signed.groups() if signed else ("", "", "s3")
        if service == "s3":
            bucket, _, path = request.path[1:].partition("/")
            action, parameters = request.method, {"bucket": bucket, "path": path}
        elif target := request.headers.get("X-Amz-Target"):
            action, parameters = target.rpartition(".")[2], json.loads(body)
        else:
            parameters = dict(parse_qsl(body.decode(), keep_blank_values=True))
            action = parameters["Action"]
        caller = re.search(r"app/(\S+)", request.user_agent.string)
        return cls(service, region, action, key, parameters, caller[1] if caller else "")

    def listed(self, name):
        return [value for key, value in self.parameters.items() if re.fullmatch(rf"{name}\.\d+", key)]

    def tags(self):
        keys = [key for key in self.parameters if re.fullmatch(r"TagSpecification\.1\.Tag\.\d+\.Key", key)]
        return {self.parameters[key]: self.parameters[key.replace(".Key", ".Value")] for key in keys}

    def wants(self, tags):
        """Whether its filters on tags let these through."""
        names = {
            key.removesuffix(".Name"): v
            for key, v in self.parameters.items()
            if re.fullmatch(r"Filter.\d+.Name", key)
        }
        return all(
            tags.keys() & set(self.listed(f"{at}.Value"))
            if name == "tag-key"
            else tags.get(name[4:]) in self.listed(f"{at}.Value")
            for at, name in names.items()
            if name.startswith("tag")
        )


def as_xml(value, item="item"):
    if isinstance(value, dict):
        return "".join(f"<{key}>{as_xml(inner, item)}</{key}>" for key, inner in value.items())
    if isinstance(value, list):
        return "".join(f"<{item}>{as_xml(inner, item)}</{item}>" for inner in value)
    return escape(str(value))


def reply(call, fields):
    if call.service == "ec2":
        return Response(as_xml({f"{call.action}Response": fields}))
    if call.service in ("sts", "iam"):
        return Response(as_xml({f"{call.action}Response": {f"{call.action}Result": fields}}, "member"))
    return Response(json.dumps(fields))


def parsed(response):
    return ElementTree.fromstring(re.sub(rb' xmlns="[^"]*"', b"", response.data))


def element(name, value):
    return ElementTree.fromstring(as_xml({name: value}))


def tag_set(tags):
    return [{"key": key, "value": value} for key, value in tags.items()]


def put(parent, name, value):
    """None removes it."""
    for earlier in parent.findall(name):
        parent.remove(earlier)
    if value is not None:
        parent.append(element(name, value))


def written(root):
    return Response(ElementTree.tostring(root))
