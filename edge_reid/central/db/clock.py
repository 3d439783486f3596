"""The server's clock, which all stored times refer to."""

import time

import sqlalchemy as sa


class DatabaseClock:
    """Follows the PostgreSQL server's clock, so that all its clients agree. With SQLite it is the system clock."""

    def __init__(self) -> None:
        self._offset_s: float | None = None  # server time minus monotonic time

    def get_time_s(self) -> float:
        """Return the current Unix time."""
        return time.time() if self._offset_s is None else time.monotonic() + self._offset_s

    def synchronise(self, connection: sa.Connection) -> None:
        """Read the PostgreSQL server's time, and correct the offset if the reading contradicts it."""
        if connection.dialect.name != "postgresql":
            return
        sent_at = time.monotonic()
        server_time_s = float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())
        received_at = time.monotonic()
        # Keeping an offset that fits the round trip prevents a slow reply from shifting the clock.
        if self._offset_s is None or not sent_at <= server_time_s - self._offset_s <= received_at:
            self._offset_s = server_time_s - (sent_at + received_at) / 2
