"""Groups the model's components into the lanes that a person would see, and predicts each one's wait.

The components are the FIFO lanes, the out-of-order exits whose waits are near the largest lane's, and the other
out-of-order exits. Those are a lane of their own if they are common and distinct, like a usually empty fast lane.
"""

from __future__ import annotations

import numpy as np

from edge_reid.matching.records import LaneFigures
from edge_reid.matching.traffic_window import TrafficWindow
from edge_reid.utils.array_types import BoolArray, FloatArray

_MIN_LANE_SHARE = 0.1
_MIN_SEPARATION = 1.25  # of two lanes: the slower one's lower quartile over the faster one's upper quartile
_NEAR_WAIT_RATIO = 2.0  # to a lane's quartiles
_QUARTILE_LEVELS = np.array([0.25, 0.5, 0.75])
_LATEST_WEIGHT = 12.0  # the number of waits that stand for a lane's current wait
_UNORDERED_LATEST_WEIGHT = 50.0
_ORDERED_FRACTION_RANGE = (0.3, 0.6)  # over which the length of a lane becomes a predictor of its wait
# The ratio of the quartiles of a group's latest waits, over which it turns from one ordered lane into a mixture.
_ORDERED_SPREAD_RANGE = (1.4, 2.0)
_SPREAD_OFFSET_S = 60.0  # added to both quartiles, since service times alone spread short waits
_MAX_UNSEEN_EXITS = 1.0  # a wait in an ordered lane rarely lasts more exit intervals than this beyond the lane's length
_HALF_WEIGHT_QUEUE_LENGTH = 3  # at this length, the queue-length prediction has half of its maximum weight


def compute_lane_figures(
    traffic: TrafficWindow, in_window: BoolArray, exits_ahead: FloatArray, exit_interval_s: float
) -> list[LaneFigures]:
    """Return the figures of one or more lanes, in descending order of share. `traffic` must have a match.

    `in_window` marks the exits that the median covers. `exits_ahead` [component] is the expected number of sightings
    at an exit of the people who are waiting now.
    """
    out_of_order = np.maximum(traffic.match_probabilities - traffic.lane_probabilities.sum(1), 0)
    is_near_lane = _find_waits_near_largest_lane(traffic)
    # [component, exit]
    weights = np.vstack([traffic.lane_probabilities.T, out_of_order * is_near_lane, out_of_order * ~is_near_lane])
    groups = _group_components(traffic, weights)
    shares = [float(weights[group].sum() / weights.sum()) for group in groups]
    lanes = []
    for group, share in zip(groups, shares):
        if share < min(_MIN_LANE_SHARE, max(shares)):
            continue
        group_weights = weights[group].sum(0)
        ordered = [component for component in group if component < len(weights) - 2]
        ordered_weight = float(weights[ordered].sum())
        order_weight = float(np.interp(ordered_weight / group_weights.sum(), _ORDERED_FRACTION_RANGE, [0, 1]))
        low_s, _, high_s = _compute_quartiles(traffic, group_weights) + _SPREAD_OFFSET_S
        order_weight *= float(np.interp(high_s / low_s, _ORDERED_SPREAD_RANGE, [1, 0]))
        latest_weight = float(np.interp(order_weight, [0, 1], [_UNORDERED_LATEST_WEIGHT, _LATEST_WEIGHT]))
        predicted_wait_s = _predict_wait(
            float(exits_ahead[ordered].sum()),
            exit_interval_s * float(weights.sum()) / (ordered_weight + 1e-9),
            float(_compute_quartiles(traffic, group_weights, min_weight=latest_weight)[1]),
            order_weight,
        )
        lanes.append(
            LaneFigures(share, float(_compute_quartiles(traffic, group_weights, in_window)[1]), predicted_wait_s)
        )
    return sorted(lanes, key=lambda lane: -lane.share)


def _find_waits_near_largest_lane(traffic: TrafficWindow) -> BoolArray:
    """Return a mask of the exits whose waits are near the largest lane's. It has them all unless most are FIFO."""
    lane_weights = traffic.lane_probabilities.sum(0)
    if lane_weights.sum() <= traffic.match_probabilities.sum() / 2:
        return np.ones(len(traffic.match_probabilities), bool)
    low_s, _, high_s = _compute_quartiles(traffic, traffic.lane_probabilities[:, lane_weights.argmax()], True)
    waits_s = np.median(traffic.wait_quantiles_s, axis=1)
    is_near: BoolArray = (waits_s >= low_s / _NEAR_WAIT_RATIO) & (waits_s <= high_s * _NEAR_WAIT_RATIO)
    return is_near


def _group_components(traffic: TrafficWindow, weights: FloatArray) -> list[list[int]]:
    """Partition the components into groups whose waits are distinct.

    The lanes in descending order of share, and then the other components, each join the nearest overlapping group.
    """
    groups: list[list[int]] = []
    group_quartiles_s: list[FloatArray] = []  # of each group's first component
    for component in [*np.argsort(-weights[:-2].sum(1), kind="stable").tolist(), len(weights) - 2, len(weights) - 1]:
        if not weights[component].any():
            continue
        quartiles_s = _compute_quartiles(traffic, weights[component]) + 1
        separations = [max(quartiles_s[0] / other_s[2], other_s[0] / quartiles_s[2]) for other_s in group_quartiles_s]
        if min(separations, default=np.inf) < _MIN_SEPARATION:
            groups[int(np.argmin(separations))].append(component)
        else:
            groups.append([component])
            group_quartiles_s.append(quartiles_s)
    return groups


def _compute_quartiles(
    traffic: TrafficWindow,
    weights: FloatArray,
    is_included: BoolArray | bool = False,
    min_weight: float = _LATEST_WEIGHT,
) -> FloatArray:
    """Return the quartiles of the exits in `is_included`, and of the latest whose `weights` add up to `min_weight`."""
    later_weights = np.cumsum(weights[::-1])[::-1] - weights
    return traffic.compute_wait_quantiles(weights * (is_included | (later_weights < min_weight)), _QUARTILE_LEVELS)


def _predict_wait(exits_ahead: float, exit_interval_s: float, median_wait_s: float, order_weight: float) -> float:
    """Predict the wait in seconds of a person who joins one lane now: equation (24).

    The time until the `exits_ahead` have happened is blended with `median_wait_s` where the lane is short or unordered.
    """
    weight = order_weight * exits_ahead**2 / (exits_ahead**2 + _HALF_WEIGHT_QUEUE_LENGTH**2)
    excess_s = max(median_wait_s - (exits_ahead + _MAX_UNSEEN_EXITS) * exit_interval_s, 0)  # the lane has drained since
    return weight * exits_ahead * exit_interval_s + (1 - weight) * (median_wait_s - order_weight * excess_s)
