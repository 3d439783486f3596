"""Named lines, dated queue settings, exclusions, more figures, and totals that outlive `keep_days`."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_ID_TYPE = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_JSON_TYPE = sa.JSON(none_as_null=True)
_CHANGES = ("INSERT", "NEW"), ("UPDATE", "NEW"), ("UPDATE", "OLD"), ("DELETE", "OLD")
_COLUMNS: list[tuple[str, str, Any]] = [
    ("sightings", "line", sa.Text),
    ("untimed", "line", sa.Text),
    ("cameras", "lines", _JSON_TYPE),
    ("orders", "lines", _JSON_TYPE),
    ("counting_faults", "line_name", sa.Text),
    ("figures", "staff_per_hour", sa.Double),
    ("figures", "lanes", _JSON_TYPE),
    ("figures", "lines", _JSON_TYPE),
    ("figures", "degraded", _JSON_TYPE),
    ("retention", "totals_deleted_before_s", sa.Double),
]


def upgrade() -> None:
    for table, name, column_type in _COLUMNS:
        op.add_column(table, sa.Column(name, column_type))
    _create_tables()
    # Earlier releases kept no totals of what they deleted.
    op.execute("UPDATE retention SET totals_deleted_before_s = deleted_before_s")
    op.execute(
        "INSERT INTO camera_lines SELECT camera, '', 1 = 1, cameras.line FROM "
        "(SELECT DISTINCT camera FROM sightings UNION SELECT camera FROM cameras WHERE line IS NOT NULL) AS names "
        "LEFT JOIN cameras USING (camera)"
    )
    for change, row in _CHANGES:
        _drop_trigger("sightings", change, row)
        source = f"CASE {row}.direction WHEN 'in' THEN 'sightings' ELSE 'sightings_out' END"
        _create_trigger("sightings", change, row, source, f"{row}.camera || coalesce('/' || {row}.line, '')")
        _create_trigger("exclusions", change, row, "'exclusions'", f"{row}.queue")
    if op.get_bind().dialect.name == "sqlite":
        op.execute("PRAGMA user_version = 4")


def downgrade() -> None:
    for change, row in _CHANGES:
        _drop_trigger("exclusions", change, row)
        _drop_trigger("sightings", change, row)
        _create_trigger("sightings", change, row, "'sightings'", f"{row}.camera")
    for table in "camera_lines", "queue_periods", "exclusions", "archived_days", "first_crossings":
        op.drop_table(table)
    for table, name, _ in _COLUMNS:
        op.drop_column(table, name)


def _create_tables() -> None:
    op.create_table(
        "camera_lines",
        sa.Column("camera", sa.Text, primary_key=True),
        sa.Column("line", sa.Text, primary_key=True),
        sa.Column("is_default", sa.Boolean),
        sa.Column("segment", _JSON_TYPE),
    )
    op.create_table(
        "queue_periods",
        sa.Column("id", _ID_TYPE, primary_key=True),
        sa.Column("queue", sa.Text, nullable=False),
        sa.Column("began_s", sa.Double),
        sa.Column("settings", sa.Text),
        sa.Column("time_zone", sa.Text),
    )
    op.create_table(
        "exclusions",
        sa.Column("queue", sa.Text, primary_key=True),
        sa.Column("sighting", _ID_TYPE, primary_key=True),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("time_s", sa.Double, nullable=False),
    )
    op.create_index("exclusions_by_time", "exclusions", ["queue", "time_s"])
    op.create_table(
        "archived_days",
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("day", sa.BigInteger, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Column("checksum", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "first_crossings",
        sa.Column("camera", sa.Text, primary_key=True),
        sa.Column("time_s", sa.Double, nullable=False),
    )


def _drop_trigger(table: str, change: str, row: str) -> None:
    trigger = f"{table}_{change}_{row}".lower()
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    op.execute(f"DROP TRIGGER {trigger}" if is_sqlite else f"DROP FUNCTION {trigger} CASCADE")


def _create_trigger(table: str, change: str, row: str, source: str, name: str) -> None:
    """Mark the day of a changed row that is over ten minutes old. `source` and `name` are SQL expressions."""
    trigger = f"{table}_{change}_{row}".lower()
    head = f"CREATE TRIGGER {trigger} AFTER {change} ON {table} FOR EACH ROW"
    time = f"{row}.time_s"
    if op.get_bind().dialect.name == "sqlite":
        day = f"CAST({time} / 86400 AS INTEGER) - ({time} < CAST({time} / 86400 AS INTEGER) * 86400)"  # floor
        op.execute(
            f"{head} WHEN {time} < (julianday('now') - 2440587.5) * 86400 - 600 BEGIN "
            f"INSERT INTO changed_days SELECT {source}, {name}, {day} WHERE NOT EXISTS "
            f"(SELECT 1 FROM changed_days WHERE source = {source} AND name = {name} AND day = {day}); END"
        )
        return
    op.execute(
        f"CREATE FUNCTION {trigger}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        f"INSERT INTO changed_days VALUES ({source}, {name}, floor({time} / 86400)); RETURN NULL; END $$"
    )
    op.execute(f"{head} WHEN ({time} < date_part('epoch', now()) - 600) EXECUTE FUNCTION {trigger}()")
