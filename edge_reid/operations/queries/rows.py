"""Fast reading of many numeric rows, bypassing SQLAlchemy's result objects."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from edge_reid.utils.array_types import FloatArray

BINARY_RESULTS_OPTION = "binary_results"
"""The execution option that marks a query whose results PostgreSQL should send in binary format."""


def fetch_raw_rows(connection: sa.Connection, query: sa.Select[Any], parameters: dict[str, Any]) -> list[Any]:
    """Execute `query` and return the driver's own tuples, which are faster to build than SQLAlchemy rows."""
    with connection.execute(query, parameters, execution_options={BINARY_RESULTS_OPTION: True}) as result:
        return list(result.cursor.fetchall())


def rows_to_columns(rows: Sequence[Sequence[float]], column_count: int) -> FloatArray:
    """Convert numeric rows to a float64 array of shape [column_count, row_count]."""
    return np.fromiter(itertools.chain.from_iterable(rows), float).reshape(-1, column_count).T
