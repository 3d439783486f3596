"""Cameras' health, blind intervals, orders, and matchers that share queues."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0002", "0001"


def upgrade() -> None:
    if op.get_bind().dialect.name == "sqlite":
        op.execute("PRAGMA user_version = 2")  # so that a release without migrations refuses the file
    op.create_index("sightings_by_time", "sightings", ["camera", "time_s"])
    op.add_column("progress", sa.Column("moved_s", sa.Double))
    op.create_table(
        "untimed",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("camera", "boot")),
        sa.Column("sequence", sa.BigInteger, primary_key=True),
        sa.Column("monotonic_s", sa.Double, nullable=False),
        sa.Column("direction", sa.Text, nullable=False),
        sa.Column("stored_s", sa.Double, nullable=False),
    )
    op.create_table(
        "cameras",
        sa.Column("camera", sa.Text, primary_key=True),
        sa.Column("online", sa.Boolean, nullable=False),
        sa.Column("heard_s", sa.Double, nullable=False),
        sa.Column("boot", sa.Text),
        *(sa.Column(name, sa.Double) for name in ("fps", "dropped_fps", "temperature_c")),
        *(sa.Column(name, sa.BigInteger) for name in ("backlog", "lost")),
        sa.Column("clock_offset_s", sa.Double),
        sa.Column("model", sa.Text),
        *(sa.Column(name, sa.JSON) for name in ("versions", "line")),
        sa.Column("blind", sa.Text),
        sa.Column("knocked", sa.Boolean),
        sa.Column("trouble", sa.Text),
        sa.Column("certificate_expires_s", sa.Double),
    )
    op.create_table(
        "blind_intervals",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("camera", "boot")),
        sa.Column("sequence", sa.BigInteger, primary_key=True),
        sa.Column("began_s", sa.Double, nullable=False),
        sa.Column("ended_s", sa.Double),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("lost", sa.BigInteger),
    )
    op.create_index("blind_intervals_by_end", "blind_intervals", ["camera", "ended_s"])
    op.create_table(
        "orders",
        sa.Column("camera", sa.Text, primary_key=True),
        sa.Column("line", sa.JSON),
        *(sa.Column(name, sa.Text) for name in ("engine", "source", "drawing", "view")),
    )
    op.create_table(
        "matchers",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("pid", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("started_s", "renewed_s")),
    )
    op.create_table(
        "leases", sa.Column("queue", sa.Text, primary_key=True), sa.Column("matcher", sa.Text, nullable=False)
    )
