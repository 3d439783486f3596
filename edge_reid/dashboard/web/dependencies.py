"""Request state and parameters that the API and the pages share."""

from typing import Annotated

from fastapi import Depends, Query, Request

from edge_reid.dashboard.context import DashboardContext
from edge_reid.operations.queries.time_ranges import TimeRange

_START_DESCRIPTION = (
    "A month (2027-03), a day (2027-03-28) or a time (2027-03-28T14:30, local unless it has an offset). "
    "By default, the start of `to`."
)
_END_DESCRIPTION = "The same forms as `from`. A month or a day is included whole. By default, today."


def get_context(request: Request) -> DashboardContext:
    """Return the context of the application that is handling `request`."""
    context: DashboardContext = request.app.state.context
    return context


async def _parse_time_range(
    request: Request,
    start_text: str | None = Query(None, alias="from", description=_START_DESCRIPTION),
    end_text: str | None = Query(None, alias="to", description=_END_DESCRIPTION),
) -> TimeRange:
    return get_context(request).parse_time_range(start_text, end_text)


TimeRangeParameter = Annotated[TimeRange, Depends(_parse_time_range)]
"""A handler parameter that is parsed from the query parameters `from` and `to`."""
