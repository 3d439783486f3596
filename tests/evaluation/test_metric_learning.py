"""PCA, KISSME, XQDA and metric transfer."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid.evaluation.methods.metric_learning import (
    compute_pair_covariances,
    compute_squared_distances,
    fit_kissme,
    fit_pca,
    fit_xqda,
)
from edge_reid.matching.metric_transfer import transfer_metric
from edge_reid.metrics.ranking import evaluate_ranking


def make_noisy_features(seed, person_count, dimension_count=20):
    """Return features, person ids and camera ids. Five dimensions identify the person, and the rest are noise."""
    rng = np.random.default_rng(seed)
    person_ids = np.arange(person_count).repeat(4)
    noise_stds = np.where(np.arange(dimension_count) < 5, 0.05, 2)
    features = rng.normal(size=(len(person_ids), dimension_count)) * noise_stds
    features[:, :5] += rng.normal(size=(person_count, 5))[person_ids]
    return features.astype(np.float32), person_ids, np.arange(len(person_ids)) % 2


def compute_rank1(features, person_ids):
    distances = compute_squared_distances(features[::4], features[1::4])
    return evaluate_ranking(distances, person_ids[::4], person_ids[1::4]).compute_cmc(1)[0]


@given(st.integers(0, 10**6), st.sampled_from([1, 3]))
def test_pair_covariances_match_explicit_cross_camera_pairs(seed, camera_count):
    features = np.random.default_rng(seed).normal(size=(12, 3))
    person_ids = np.arange(12) // 4 * 7
    camera_ids = np.arange(12) % camera_count
    pairs = [
        (a, b) for a, b in itertools.combinations(range(12), 2) if camera_count == 1 or camera_ids[a] != camera_ids[b]
    ]
    differences = np.array([features[a] - features[b] for a, b in pairs])
    is_positive = np.array([person_ids[a] == person_ids[b] for a, b in pairs])
    covariances = compute_pair_covariances(features, person_ids, camera_ids)
    for covariance, pair_mask in zip(covariances, (is_positive, ~is_positive)):
        assert covariance == pytest.approx(differences[pair_mask].T @ differences[pair_mask] / pair_mask.sum())


@pytest.mark.parametrize(("fit_metric", "dimension_count"), [(fit_kissme, 20), (fit_xqda, 20), (fit_xqda, 60)])
def test_learned_metric_suppresses_noise_dimensions(fit_metric, dimension_count):
    projection = fit_metric(*make_noisy_features(0, 100, dimension_count))
    features, person_ids, _ = make_noisy_features(1, 30, dimension_count)
    assert compute_rank1(features, person_ids) < 0.3
    assert compute_rank1(projection(features), person_ids) > 0.9


@pytest.mark.parametrize("sample_count", [40, 900])
def test_fit_pca_low_rank_features_preserves_distances(sample_count):
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(sample_count, 8)) @ rng.normal(size=(8, 3000))).astype(np.float16)
    reduced = fit_pca(features, 10)(features)
    expected = compute_squared_distances(features[:5], features[5:10])
    assert compute_squared_distances(reduced[:5], reduced[5:10]) == pytest.approx(expected, rel=1e-2)


def test_transfer_metric_favours_relevant_source_within_constraints():
    positive_covariance, negative_covariance = compute_pair_covariances(*make_noisy_features(0, 10))
    relevant_source = np.diag((np.arange(20) < 5).astype(float))
    irrelevant_source = np.diag((np.arange(20) >= 15).astype(float))
    equal_mix = (relevant_source + irrelevant_source) / np.sqrt(10)
    metric = transfer_metric([relevant_source, irrelevant_source], positive_covariance, negative_covariance, 10)
    assert np.linalg.eigvalsh(metric).min() > -1e-9
    assert np.vdot(metric, negative_covariance) > 0.98 * np.vdot(equal_mix, negative_covariance)
    assert np.vdot(metric, positive_covariance) < np.vdot(equal_mix, positive_covariance)
    assert np.vdot(metric, relevant_source) > np.vdot(metric, irrelevant_source)
