"""Descriptors, re-ranking, fusion and PAM, each against its definition."""

import numpy as np
import pytest

from edge_reid.evaluation.methods import fusion, lomo
from edge_reid.evaluation.methods.metric_learning import compute_squared_distances
from edge_reid.evaluation.methods.pam import TrackMixtures
from edge_reid.evaluation.methods.reranking import rerank_distances
from edge_reid.evaluation.methods.scncd import compute_scncd
from tests.helpers.synthetic_datasets import make_crop

LOMO_DIMENSIONS = 26_960


def test_lomo_has_published_length_and_unit_blocks():
    features = lomo.compute_lomo(make_crop(1, 0)[0])
    first_siltp_block = features[40 * 512 : 40 * 593]
    assert len(features) == LOMO_DIMENSIONS
    assert np.linalg.norm(first_siltp_block) == pytest.approx(1)


def test_weighted_lomo_starts_with_plain_lomo():
    image, mask = make_crop(1, 0)
    assert (lomo.compute_lomo(image, mask)[:LOMO_DIMENSIONS] == lomo.compute_lomo(image)).all()


def test_weighted_lomo_is_less_sensitive_to_background():
    image, mask = make_crop(1, 0)
    noise = np.random.default_rng(0).integers(256, size=image.shape, dtype="u1")
    noisy_image = np.where(mask[..., None], image, noise)
    squared_errors = (lomo.compute_lomo(noisy_image, mask) - lomo.compute_lomo(image, mask)) ** 2
    plain_errors, weighted_errors = np.split(squared_errors, 2)
    assert weighted_errors.sum() < plain_errors.sum()


def test_siltp_digit_order_is_right_up_left_down():
    grey = np.full((7, 7), 100, np.float32)
    grey[3, 6] = 60
    grey[0, 3] = 140
    grey[3, 0] = 110
    grey[6, 3] = 60
    assert lomo._compute_siltp(grey, 3)[3, 3] == 1 + 2 * 3 + 0 * 9 + 1 * 27


def test_scncd_foreground_distribution_excludes_background_colour():
    red_index = 3
    blue_index = 0
    mask = make_crop(1, 0)[1]
    image = np.where(mask[..., None], (250, 5, 5), (5, 5, 250)).astype(np.uint8)
    crop_distribution, foreground_distribution = compute_scncd(image, mask).reshape(4, 6, 2, 16)[0, 2] ** 2
    assert foreground_distribution.argmax() == red_index
    assert crop_distribution[blue_index] > 5 * foreground_distribution[blue_index]


@pytest.mark.parametrize("item_count", [5, 70])
def test_reranking_matches_dense_reference(item_count):
    points = np.random.default_rng(item_count).normal(size=(item_count, 3))
    distances = compute_squared_distances(points, points)
    distances /= distances.max(1, keepdims=True)
    order = distances.argsort(1)

    def find_reciprocal_set(item, k):
        return {other for other in order[item, : k + 1] if item in order[other, : k + 1]}

    encodings = np.zeros((item_count, item_count))
    for item in range(item_count):
        reciprocal_set = find_reciprocal_set(item, 20)
        half_sets = [find_reciprocal_set(member, 10) for member in reciprocal_set]
        joined_sets = [half_set for half_set in half_sets if 3 * len(half_set & reciprocal_set) > 2 * len(half_set)]
        members = list(reciprocal_set.union(*joined_sets))
        weights = np.exp(-distances[item, members])
        encodings[item, members] = weights / weights.sum()
    encodings = encodings[order[:, :6]].mean(1)
    intersections = np.minimum(encodings[:2, None], encodings[2:]).sum(2)
    unions = np.maximum(encodings[:2, None], encodings[2:]).sum(2)
    expected = 0.7 * (1 - intersections / unions) + 0.3 * distances[:2, 2:]

    actual = rerank_distances(
        lambda rows, columns: compute_squared_distances(points[rows], points[columns]),
        item_count,
        queries=np.arange(2),
        gallery=np.arange(2, item_count),
    )
    assert actual == pytest.approx(expected, abs=1e-5)


def test_stuart_probabilities_match_known_values():
    assert fusion.compute_stuart_probabilities(np.array([[0.3, 1], [0.1, 1]])) == pytest.approx([0.05, 1])


@pytest.mark.parametrize("name", ["score", "rank"])
def test_fusion_prefers_candidate_that_ranks_well_in_both_methods(name):
    distance_matrices = [np.array([[2.0, 1, 9, 5]]), np.array([[200.0, 900, 100, 500]])]
    assert fusion.FUSIONS[name](distance_matrices).argmin() == 0


def test_pam_distance_uses_closest_component():
    rng = np.random.default_rng(0)
    front, back = 8 * np.eye(2, 4)
    tracks = [[front] * 20 + [back] * 20, [front] * 10, [(front + back) / 2] * 10]
    mixtures = TrackMixtures([track + rng.normal(0, 0.3, np.shape(track)) for track in tracks])
    self_distance, front_distance, mean_distance = mixtures.compute_distances(np.array([0]), np.arange(3))[0]
    assert self_distance < 0.1
    assert front_distance < mean_distance / 5
