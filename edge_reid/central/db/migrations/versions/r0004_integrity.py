"""Clone detection, snapshot checksums and retention's own clock; and removal of the passwords that 0.4 stored."""

import time
from typing import Any

import sqlalchemy as sa
from alembic import op

from edge_reid.utils.urls import has_url_syntax, is_safe_url, scrub_text

revision = "0004"
down_revision = "0003"

_PAGES_PER_BLOB = 1000

type _Row = dict[str, Any]


def upgrade() -> None:
    connection = op.get_bind()
    _extend_schema()
    # History is aged from the newest crossing, in case the clock is ahead during the upgrade.
    newest_s = connection.scalar(sa.text("SELECT time_s FROM sightings ORDER BY id DESC LIMIT 1"))
    if newest_s is not None:
        statement = sa.text("INSERT INTO clock_spans VALUES (1, :time_s, :time_s)")
        connection.execute(statement, {"time_s": min(newest_s, time.time())})
    _scrub_cameras(connection)
    _scrub_orders(connection)
    _scrub_alerts(connection)
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA user_version = 3")
        _overwrite_free_pages(connection)


def downgrade() -> None:
    op.execute(
        "UPDATE orders SET source = (SELECT source FROM legacy_sources WHERE camera = orders.camera) "
        "WHERE source IS NULL"
    )
    for table in "legacy_sources", "counted_boots", "clock_spans", "retention":
        op.drop_table(table)
    op.drop_column("snapshots", "checksum")
    op.drop_column("cameras", "clone_boots")
    op.drop_column("cameras", "frame_size")
    op.drop_column("orders", "keep_source")
    if op.get_bind().dialect.name == "sqlite":
        op.execute("PRAGMA user_version = 2")


def _extend_schema() -> None:
    op.add_column("snapshots", sa.Column("checksum", sa.BigInteger))
    op.add_column("cameras", sa.Column("clone_boots", sa.JSON))
    op.add_column("cameras", sa.Column("frame_size", sa.JSON))
    op.add_column("orders", sa.Column("keep_source", sa.Boolean))
    op.create_table(
        "legacy_sources", sa.Column("camera", sa.Text, primary_key=True), sa.Column("source", sa.Text, nullable=False)
    )
    op.create_table(
        "counted_boots", sa.Column("camera", sa.Text, primary_key=True), sa.Column("state", sa.Text, nullable=False)
    )
    op.create_table(
        "clock_spans",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("began_s", sa.Double, nullable=False),
        sa.Column("ended_s", sa.Double, nullable=False),
    )
    op.create_table("retention", sa.Column("deleted_before_s", sa.Double, primary_key=True))


def _scrub_cameras(connection: sa.Connection) -> None:
    table, rows = _read_table(connection, "cameras")
    for row in rows:
        row["trouble"] = row["trouble"] and scrub_text(row["trouble"], keep_hosts=False)
    _rewrite_table(connection, table, rows)


def _scrub_orders(connection: sa.Connection) -> None:
    """Move each source that may contain a password to `legacy_sources`, since its camera still depends on it."""
    table, rows = _read_table(connection, "orders")
    for row in rows:
        if row["source"] and has_url_syntax(row["source"]) and not is_safe_url(row["source"]):
            statement = sa.text("INSERT INTO legacy_sources VALUES (:camera, :source)")
            connection.execute(statement, {"camera": row["camera"], "source": row["source"]})
            row.update(source=None, keep_source=True)
    _rewrite_table(connection, table, rows)


def _scrub_alerts(connection: sa.Connection) -> None:
    """Scrub the messages, and mark each scrubbed event that the broker may retain as unsent, so that it is replaced."""
    table, rows = _read_table(connection, "alerts")
    newest_ids = {(row["kind"], row["subject"]): row["id"] for row in rows}
    for row in rows:
        message = scrub_text(row["message"], keep_hosts=False)
        if message != row["message"] and newest_ids[row["kind"], row["subject"]] == row["id"]:
            row["mqtt_sent"] = min(row["mqtt_sent"], 0 if row["cleared_s"] is None else 1)
        row["message"] = message
    _rewrite_table(connection, table, rows)


def _read_table(connection: sa.Connection, name: str) -> tuple[sa.Table, list[_Row]]:
    table = sa.Table(name, sa.MetaData(), autoload_with=connection)
    for column in table.columns:
        if isinstance(column.type, sa.JSON):
            column.type = sa.JSON(none_as_null=True)
    return table, [row._asdict() for row in connection.execute(table.select().order_by(*table.primary_key))]


def _rewrite_table(connection: sa.Connection, table: sa.Table, rows: list[_Row]) -> None:
    """Replace all the table's pages. An UPDATE would leave earlier versions of the rows in them."""
    connection.exec_driver_sql(f"DELETE FROM {table}" if connection.dialect.name == "sqlite" else f"TRUNCATE {table}")
    if rows:
        connection.execute(table.insert(), rows)


def _overwrite_free_pages(connection: sa.Connection) -> None:
    """Fill SQLite's free pages with zeros. Unlike VACUUM, this is transactional and does not copy the history."""
    page_size = connection.exec_driver_sql("PRAGMA page_size").scalar_one()
    connection.exec_driver_sql("CREATE TABLE filler (zeros BLOB)")
    while page_count := connection.exec_driver_sql("PRAGMA freelist_count").scalar_one():
        byte_count = page_size * min(page_count, _PAGES_PER_BLOB)
        connection.exec_driver_sql(f"INSERT INTO filler VALUES (zeroblob({byte_count}))")
    connection.exec_driver_sql("DROP TABLE filler")
