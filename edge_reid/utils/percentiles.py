"""Percentiles of many samples at once."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_reid.utils.array_types import FloatArray


def interpolate_at_ranks(sorted_values: NDArray[Any], ranks: FloatArray) -> FloatArray:
    """Interpolate `sorted_values` [..., n] linearly at the fractional indices `ranks` [..., m], along the last axis.

    The quantile q of n values has the rank q * (n - 1), as in `numpy.percentile` and in spreadsheets. Unlike
    `numpy.percentile`, one call can serve samples of different sizes. Leading axes are broadcast.
    """
    below = np.take_along_axis(sorted_values, np.floor(ranks).astype(int), axis=-1)
    above = np.take_along_axis(sorted_values, np.ceil(ranks).astype(int), axis=-1)
    interpolated: FloatArray = below + (above - below) * (ranks % 1)
    return interpolated
