import numpy as np
import pytest

from edge_reid.perception.frontend import CropCandidate
from edge_reid.perception.track_appearance import TrackAppearance


class CountingEmbedder:
    """Returns each crop, which is a one-hot vector, as its embedding."""

    def __init__(self):
        self.crop_count = 0

    def __call__(self, crops):
        self.crop_count += len(crops)
        return np.sum(crops, axis=0)


def add_crops(appearance, indices, line_names, quality=1.0):
    for index in indices:
        appearance.add_candidate(index / 2, CropCandidate(quality, lambda i=index: np.eye(8)[i]), None, line_names)


def embed_crossing(appearance, line_name, embedder):
    return appearance.compute_embedding(appearance.select_crops(line_name), line_name, embedder)


@pytest.fixture
def embedder():
    return CountingEmbedder()


@pytest.fixture
def appearance(embedder):
    """A track that has crossed the line `door`, near which the line `desk` is."""
    track_appearance = TrackAppearance()
    add_crops(track_appearance, range(4), ["door", "desk"])
    embed_crossing(track_appearance, "door", embedder)
    return track_appearance


def test_crossing_of_nearby_line_reuses_embeddings(appearance, embedder):
    add_crops(appearance, range(4, 8), ["desk"])
    assert embed_crossing(appearance, "desk", embedder) == pytest.approx([0.5] * 4 + [0] * 4)
    assert embedder.crop_count == 4


def test_crossing_of_nearby_line_with_much_better_crops_embeds_them(appearance, embedder):
    add_crops(appearance, range(4, 8), ["desk"], quality=3)
    assert embed_crossing(appearance, "desk", embedder) == pytest.approx([0] * 4 + [0.5] * 4)


def test_crossing_of_distant_line_uses_only_its_own_crops(appearance, embedder):
    add_crops(appearance, range(4, 8), ["exit"])
    assert embed_crossing(appearance, "exit", embedder) == pytest.approx([0] * 4 + [0.5] * 4)
