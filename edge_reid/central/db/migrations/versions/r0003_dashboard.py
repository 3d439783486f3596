"""Packed days and their triggers, alerts, credentials, and the dashboard on duty."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0003", "0002"

_WATCHED = ("journeys", "queue", "left_s"), ("sightings", "camera", "time_s")
_CHANGES = ("INSERT", "NEW"), ("UPDATE", "NEW"), ("UPDATE", "OLD"), ("DELETE", "OLD")


def upgrade() -> None:
    op.create_index("journeys_by_time", "journeys", ["queue", "left_s"])
    op.create_table(
        "packed_days",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("source", "name")),
        sa.Column("day", sa.BigInteger, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "changed_days",
        *(sa.Column(name, sa.Text, nullable=False) for name in ("source", "name")),
        sa.Column("day", sa.BigInteger, nullable=False),
    )
    op.create_index("changed_days_by_day", "changed_days", ["source", "name", "day"])
    op.create_table(
        "alerts",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("kind", "subject", "message")),
        sa.Column("raised_s", sa.Double, nullable=False),
        sa.Column("cleared_s", sa.Double),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("mqtt_sent", "webhook_sent")),
        sqlite_autoincrement=True,
    )
    for name, column in ("clearing", "cleared_s"), ("mqtt", "mqtt_sent"), ("webhook", "webhook_sent"):
        op.create_index(f"alerts_by_{name}", "alerts", [column])
    op.create_table(
        "credentials",
        sa.Column("digest", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "kind")),
        sa.Column("created_s", sa.Double, nullable=False),
    )
    op.create_table(
        "duty", sa.Column("holder", sa.Text, primary_key=True), sa.Column("beat", sa.BigInteger, nullable=False)
    )
    op.execute("INSERT INTO duty VALUES ('', 0)")
    for table, name, time in _WATCHED:
        for change, row in _CHANGES:
            _mark_changes(table, change, row, f"{row}.{name}", f"{row}.{time}")


def _mark_changes(table: str, change: str, row: str, name: str, time: str) -> None:
    """Only rows over ten minutes old can be in a packed day, so live matching pays one comparison."""
    trigger = f"{table}_{change}_{row}".lower()
    head = f"CREATE TRIGGER {trigger} AFTER {change} ON {table} FOR EACH ROW"
    if op.get_bind().dialect.name == "sqlite":
        day = f"CAST({time} / 86400 AS INTEGER) - ({time} < CAST({time} / 86400 AS INTEGER) * 86400)"  # floor
        op.execute(
            f"{head} WHEN {time} < (julianday('now') - 2440587.5) * 86400 - 600 BEGIN "
            f"INSERT INTO changed_days SELECT '{table}', {name}, {day} WHERE NOT EXISTS "
            f"(SELECT 1 FROM changed_days WHERE source = '{table}' AND name = {name} AND day = {day}); END"
        )
        return
    op.execute(
        f"CREATE FUNCTION {trigger}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        f"INSERT INTO changed_days VALUES ('{table}', {name}, floor({time} / 86400)); RETURN NULL; END $$"
    )
    op.execute(f"{head} WHEN ({time} < date_part('epoch', now()) - 600) EXECUTE FUNCTION {trigger}()")
