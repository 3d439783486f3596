import itertools

import numpy as np
import pytest

from edge_reid.matching.linear_recurrence import LinearRecurrence


@pytest.mark.parametrize("length", [0, 1, 127, 128, 129, 3000])
@pytest.mark.parametrize("factor_range", [(0.01, 0.02), (0.01, 1), (0.97, 1)])
def test_evaluate_equals_loop(length, factor_range):
    rng = np.random.default_rng(length)
    factors = rng.uniform(*factor_range, length)
    inputs = 10 ** rng.uniform(-30, 10, length * 3 // 4)
    steps = itertools.zip_longest(factors, inputs, fillvalue=0)
    expected = list(itertools.accumulate(steps, lambda previous, step: step[1] + step[0] * previous, initial=0))[1:]
    np.testing.assert_allclose(LinearRecurrence(factors).evaluate(inputs), expected, rtol=1e-9, atol=1e-250)
