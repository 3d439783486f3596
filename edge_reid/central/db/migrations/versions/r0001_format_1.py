"""Format 1. Its SQLite files have these tables already, and no revision."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0001", None

_FIGURES = (
    *("time_s", "median_wait_s", "median_low_s", "median_high_s", "p90_wait_s", "p90_low_s", "p90_high_s"),
    *("under_target", "predicted_wait_s", "waiting", "arrivals_per_hour", "exits_per_hour"),
)


def upgrade() -> None:
    tables, number = sa.MetaData(), sa.BigInteger().with_variant(sa.Integer, "sqlite")
    # No foreign keys: SQLite never enforced them, and PostgreSQL would search the journeys for each deleted sighting.
    sa.Table(
        "sightings",
        tables,
        sa.Column("id", number, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("camera", "boot")),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("monotonic_s", "time_s")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("direction", "space")),
        sa.UniqueConstraint("camera", "boot", "sequence"),
    )
    sa.Table(
        "open_sightings",
        tables,
        sa.Column("queue", sa.Text, primary_key=True),
        sa.Column("sighting", number, primary_key=True),
        sa.Column("embedding", sa.LargeBinary, nullable=False),
        *(sa.Column(name, sa.Double) for name in ("height_m", "height_sd_m")),
    )
    sa.Table(
        "journeys",
        tables,
        sa.Column("queue", sa.Text, primary_key=True),
        sa.Column("entrance", number, nullable=False),
        sa.Column("exit", number, primary_key=True),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("entered_s", "left_s", "confidence")),
        sa.UniqueConstraint("queue", "entrance"),
    )
    sa.Table(
        "progress",
        tables,
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("queue", "camera")),
        sa.Column("boot", sa.Text, nullable=False),
        sa.Column("complete_s", sa.Double, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
    )
    sa.Table(
        "snapshots",
        tables,
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("queue", "part")),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    sa.Table(
        "figures",
        tables,
        sa.Column("queue", sa.Text, primary_key=True),
        sa.Column("updated_s", sa.Double, nullable=False),
        sa.Column("status", sa.Text),
        *(sa.Column(name, sa.Double) for name in _FIGURES),
    )
    sa.Table(
        "refusals",
        tables,
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("camera", "reason")),
        sa.Column("count", number, nullable=False),
    )
    tables.create_all(op.get_bind())
