"""Clusters as the API shows them. Postgres writes the JSON, at a tenth of what rows and models would cost."""

import math
import time
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Text, any_, bindparam, case, cast, func, literal_column, select
from sqlalchemy.dialects.postgresql import ARRAY

from skyfleet.schemas import clusters
from skyfleet.schemas.metrics import GpuUse, NodeMetrics, Reading
from skyfleet.store.clusters import is_unmanaged
from skyfleet.store.tables import Cluster, User
from skyfleet_proto import agent_pb2 as pb

_NODE_IPS = """ARRAY(SELECT coalesce(nullif(node ->> 'public_ip', ''), node ->> 'ip')
    FROM jsonb_array_elements(clusters.nodes -> 'value') AS node)"""
_is_up = Cluster.status == literal_column(f"'{clusters.ClusterStatus.UP}'")
_DERIVED: dict[str, ColumnElement[Any]] = {
    "user": User.name.expression,
    "offer": literal_column("clusters.offer -> 'value'"),
    "autostop": literal_column("clusters.autostop -> 'value'"),
    "idle_since": case((_is_up, literal_column("clusters.agent -> 'value' -> 'idle_since'"))),
    "node_ips": literal_column(_NODE_IPS),
}
_fields = [
    (_DERIVED[name] if name in _DERIVED else getattr(Cluster, name)).label(name)
    for name in clusters.Cluster.model_fields
]
_shown = select(*_fields).correlate(Cluster, User).lateral("shown")
_json = cast(func.row_to_json(literal_column("shown")), Text)
_from = Cluster.__table__.join(User.__table__).join(_shown, literal_column("true"))

ONE = select(_json).select_from(_from).where(Cluster.id == bindparam("id"))
ALL_USERS = (
    select(Cluster.seq, Cluster.name, _json)
    .select_from(_from)
    .where(Cluster.workspace_id == bindparam("workspace"), Cluster.ended_at.is_(None))
    .where(is_unmanaged | (Cluster.name == any_(bindparam("names", type_=ARRAY(Text)))))
    .where(Cluster.seq < bindparam("before"))
    .order_by(Cluster.seq.desc())
    .limit(bindparam("rows"))
)
OWN = ALL_USERS.where(Cluster.owner_id == bindparam("owner"))


def metrics(reply: pb.MetricsReply, num_nodes: int) -> list[NodeMetrics]:
    """A tenant controls what their agents say."""
    readings = {node.node: node.readings for node in reply.nodes}
    return [
        NodeMetrics(node=node, readings=[_reading(each) for each in readings.get(node, ())])
        for node in range(num_nodes)
    ]


def _reading(reading: pb.Reading) -> Reading:
    return Reading(
        at=datetime.fromtimestamp(min(_figure(reading.at), time.time()), UTC),
        cpus=_figure(reading.cpus),
        memory=_figure(reading.memory_gb),
        gpus=[GpuUse(percent=_figure(gpu.percent), memory=_figure(gpu.memory_gb)) for gpu in reading.gpus],
    )


def _figure(value: float) -> float:
    return round(max(value, 0), 3) if math.isfinite(value) else 0
