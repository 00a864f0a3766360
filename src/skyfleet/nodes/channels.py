"""gRPC's forms of a `Trust`."""

import grpc

from skyfleet.platform.settings import Settings
from skyfleet.platform.trust import Trust
from skyfleet_proto.agent_pb2 import AgentConfig
from skyfleet_proto.conventions import PING_SECONDS, channel_options


def dial(target: str, trust: Trust) -> grpc.Channel:
    return grpc.secure_channel(target, _as_control(trust), channel_options(trust.server_name))


def dial_async(target: str, trust: Trust, ping_seconds: int = PING_SECONDS) -> grpc.aio.Channel:
    # One process holds thousands, and these take 10 KB of each.
    lean = [("grpc.enable_channelz", 0), ("grpc.enable_retries", 0)]
    if ping_seconds > PING_SECONDS:  # it holds hundreds already; small TLS records save 7 KB more
        lean.append(("grpc.tsi.max_frame_size", 2048))
    options = [*channel_options(trust.server_name, ping_seconds), *lean]
    return grpc.aio.secure_channel(target, _as_control(trust), options)


def server_credentials(trust: Trust) -> grpc.ServerCredentials:
    identity = (trust.peer_key.encode(), trust.peer_certificate.encode())
    return grpc.ssl_server_credentials([identity], trust.authority.encode(), require_client_auth=True)


def agent_config(trust: Trust, settings: Settings) -> AgentConfig:
    """What goes to a node: the peer identity, and never the control plane's."""
    return AgentConfig(
        server_name=trust.server_name,
        authority_pem=trust.authority.encode(),
        certificate_pem=trust.peer_certificate.encode(),
        key_pem=trust.peer_key.encode(),
        ssh_host_key=trust.ssh_host_key.encode(),
        autostop_patience_seconds=settings.autostop_patience_seconds,
        unacknowledged_grace_seconds=settings.unacknowledged_grace_seconds,
        metrics_seconds=settings.metrics_seconds,
    )


def _as_control(trust: Trust) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(
        trust.authority.encode(), trust.control_key.encode(), trust.control_certificate.encode()
    )
