"""Counting faults, the cameras' frame gaps, and checksums in the daily cache."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "counting_faults",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("camera", sa.Text, nullable=False),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("began_s", sa.Double, nullable=False),
        sa.Column("confirmed_s", sa.Double, nullable=False),
        sa.Column("ended_s", sa.Double),
        sa.Column("line", sa.JSON(none_as_null=True)),
    )
    op.create_index("counting_faults_by_camera", "counting_faults", ["camera", "ended_s"])
    op.create_index("counting_faults_by_end", "counting_faults", ["ended_s"])
    op.add_column("cameras", sa.Column("gap_fraction", sa.Double))
    op.execute("DELETE FROM packed_days")  # the background job packs them again, with checksums
    op.add_column("packed_days", sa.Column("checksum", sa.BigInteger))


def downgrade() -> None:
    op.drop_table("counting_faults")
    op.drop_column("cameras", "gap_fraction")
    op.drop_column("packed_days", "checksum")
