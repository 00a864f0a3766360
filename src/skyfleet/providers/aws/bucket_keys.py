"""Temporary keys that reach one bucket and nothing else."""

import json

from skyfleet.providers.aws.sessions import Session
from skyfleet.providers.errors import DeniedError
from skyfleet.providers.protocol import Keys

# The most that AWS gives a role which is assumed from another role.
ROLE_SECONDS = 3600
FEDERATION_SECONDS = 36 * 3600
# For a bucket that is encrypted with a key of its own.
_KMS = ["kms:Decrypt", "kms:GenerateDataKey"]


def keys_for(session: Session, role_arn: str | None, bucket: str, path: str, read_only: bool) -> Keys:
    policy = json.dumps(policy_for(session.identity().arn.split(":")[1], bucket, path, read_only))
    if role_arn:
        asked = {"RoleArn": role_arn, "RoleSessionName": "skyfleet-node", "DurationSeconds": ROLE_SECONDS}
    elif session.keys().session:
        raise DeniedError("the server's own AWS keys are temporary, so a token needs aws.bucket_role_arn")
    else:
        asked = {"Name": "skyfleet-node", "DurationSeconds": FEDERATION_SECONDS}
    method = "assume_role" if role_arn else "get_federation_token"
    made = session.call("sts", session.region, method, Policy=policy, **asked)["Credentials"]
    return Keys(made["AccessKeyId"], made["SecretAccessKey"], made["SessionToken"], made["Expiration"])


def policy_for(partition: str, bucket: str, path: str, read_only: bool) -> dict[str, object]:
    arn = f"arn:{partition}:s3:::{bucket}"
    literal = "".join(f"${{{character}}}" if character in "*?$" else character for character in path)
    objects = [f"{arn}/{literal}", f"{arn}/{literal}/*"] if path else [f"{arn}/*"]
    writing = ["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"]
    return {
        "Version": "2012-10-17",
        "Statement": [
            {"Effect": "Allow", "Action": ["s3:ListBucket", "s3:GetBucketLocation"], "Resource": arn},
            {"Effect": "Allow", "Action": ["s3:GetObject", *writing * (not read_only)], "Resource": objects},
            {
                "Effect": "Allow",
                "Action": _KMS,
                "Resource": "*",
                "Condition": {"StringLike": {"kms:ViaService": "s3.*"}},
            },
        ],
    }
