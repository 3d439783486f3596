"""Rounding, hysteresis and debouncing of a sign's text."""

import itertools

import numpy as np
import pytest

from edge_reid.central.operations_settings import SignSettings
from edge_reid.operations.queries.sign_text import DebouncedSign

STATUSES_WITHOUT_PREDICTION = ["uncertain", "blind", "stale", "stalled"]


def list_displayed_texts(readings):
    """Feed a sign one `(status, predicted minutes)` a second, and return its texts without consecutive repeats."""
    sign = DebouncedSign(SignSettings())
    texts = (sign.update(status, 60 * minutes, time_s)[0] for time_s, (status, minutes) in enumerate(readings))
    return [text for text, _ in itertools.groupby(texts)]


def make_intermittent_readings(status):
    """Return one valid reading, and then five runs of `status` followed by 20 s of valid readings."""
    cycle = [(status, 10)] + [("ok", 10)] * 20
    return [("ok", 10), *cycle * 5]


@pytest.mark.parametrize(
    "minutes, expected_text",
    [(1, "Less than 5"), (4.5, "About 5"), (11, "About 10"), (13, "About 15"), (47, "About 50")],
)
def test_sign_first_prediction_rounds_to_step(minutes, expected_text):
    assert list_displayed_texts([("ok", minutes)]) == [f"{expected_text} minutes"]


@pytest.mark.parametrize("boundary_minutes", [4.4, 7.5, 12.5, 27.5, 35])
def test_sign_noisy_prediction_at_boundary_does_not_oscillate(boundary_minutes):
    predictions = np.random.default_rng(0).normal(boundary_minutes, 0.04 * boundary_minutes, 180).repeat(20)
    assert len(list_displayed_texts(("ok", minutes) for minutes in predictions)) <= 2


def test_sign_follows_only_sustained_changes():
    readings = [("ok", 10)] * 60 + [("ok", 40)] * 20 + [("ok", 10)] * 60 + [("ok", 20)] * 35 + [("empty", 0)] * 35
    assert list_displayed_texts(readings) == ["About 10 minutes", "About 20 minutes", "No wait"]


@pytest.mark.parametrize("status", STATUSES_WITHOUT_PREDICTION)
def test_sign_intermittent_prediction_stays_blank(status):
    assert list_displayed_texts(make_intermittent_readings(status)) == ["About 10 minutes", ""]


@pytest.mark.parametrize("status", STATUSES_WITHOUT_PREDICTION)
def test_sign_stable_prediction_after_blank_restores_text(status):
    readings = make_intermittent_readings(status) + [("ok", 10)] * 20
    assert list_displayed_texts(readings)[2:] == ["About 10 minutes"]
