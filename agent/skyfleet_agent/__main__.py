"""`python -m skyfleet_agent STATE_FOLDER`. Exit status 0 asks the node to power off."""

import asyncio
import sys
from pathlib import Path

import grpc
import structlog

from skyfleet_agent.layout import Layout
from skyfleet_agent.service import AgentService
from skyfleet_proto import agent_pb2, agent_pb2_grpc
from skyfleet_proto.conventions import SERVER_OPTIONS


async def serve(state_folder: Path) -> None:
    config = agent_pb2.AgentConfig.FromString((state_folder / "config.pb").read_bytes())
    credentials = grpc.ssl_server_credentials(
        [(config.key_pem, config.certificate_pem)], config.authority_pem, require_client_auth=True
    )
    server = grpc.aio.server(options=SERVER_OPTIONS)
    server.add_secure_port(f"{config.ip}:{config.port}", credentials)
    service = AgentService(config, Layout.prepare(state_folder, Path(config.home)))
    agent_pb2_grpc.add_AgentServicer_to_server(service, server)
    await server.start()
    structlog.get_logger().info("agent_started", node=config.node, address=f"{config.ip}:{config.port}")
    try:
        await service.run_until_power_off()
    finally:
        await server.stop(grace=0.2)


if __name__ == "__main__":
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ]
    )
    asyncio.run(serve(Path(sys.argv[1]).absolute()))
