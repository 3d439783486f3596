"""Evaluates a first-order linear recurrence with array operations."""

from __future__ import annotations

import numpy as np

from edge_reid.utils.array_types import FloatArray

_MAX_BLOCK_SIZE = 128  # the product of this many factors of at least 0.01 does not underflow


class LinearRecurrence:
    """The recurrence `x[k] = inputs[k] + factors[k] * x[k - 1]`, for `factors` from 0.01 to 1.

    Within a block it is a cumulative sum, scaled by the products of the factors. A matrix carries it between blocks.
    """

    def __init__(self, factors: FloatArray) -> None:
        self._length = len(factors)
        block_size = min(max(len(factors), 1), _MAX_BLOCK_SIZE)
        blocks = np.append(factors, np.ones(-len(factors) % block_size)).reshape(-1, block_size)
        self._products = np.cumprod(blocks, 1)
        log_totals = np.log(self._products[:, -1])
        log_starts = np.cumsum(log_totals) - log_totals
        # [block, earlier_block]: the product of the factors from the start of one to the start of the other.
        self._carries = np.tril(np.exp(np.minimum(log_starts[:, None] - log_starts, 0)), -1)

    def evaluate(self, inputs: FloatArray) -> FloatArray:
        """Return x, which is as long as the factors. Non-negative `inputs` are padded with zeros to that length."""
        sums = np.zeros(self._products.shape)
        sums.reshape(-1)[: len(inputs)] = inputs
        sums = np.cumsum(sums / self._products, 1)
        if len(sums) > 1:
            sums += (self._carries @ sums[:, -1])[:, None]
        values: FloatArray = (sums * self._products).reshape(-1)[: self._length]
        return values
