"""Splits and ignore masks."""

import pytest

from edge_reid.datasets.reid import open_dataset
from edge_reid.datasets.splits import EvaluationItems, make_splits
from tests.helpers.in_process_cli import invoke_json
from tests.helpers.synthetic_datasets import get_sibling_depth_path, write_dataset, write_person_directories


@pytest.fixture
def market_items(tmp_path):
    """Market-1501 with four people in each subset, of whom one in the gallery is a distractor, and junk images."""

    def write_subset(subset, first_person):
        write_dataset(
            tmp_path,
            lambda person, camera, shot: f"v15/{subset}/{person:04}_c{camera}s1_{shot:06}_00.jpg",
            person_count=4,
            first_person=first_person,
        )

    write_subset("bounding_box_train", first_person=20)
    write_subset("bounding_box_test", first_person=0)
    write_subset("query", first_person=1)
    write_dataset(tmp_path, lambda _, camera, shot: f"v15/bounding_box_test/-1_c{camera}s1_{shot:06}_00.jpg", 1)
    return EvaluationItems(open_dataset(tmp_path), multi_shot=False)


@pytest.fixture
def nine_person_items(tmp_path):
    return EvaluationItems(open_dataset(write_person_directories(tmp_path, person_count=9)), multi_shot=False)


def write_tvrid(root):
    views = [(camera, direction) for camera in ("flat", "upward", "downward") for direction in ("IN", "OUT")]
    for csv_name, subset, first_person in (
        ("train_labels.csv", "train", 1),
        ("public_test_labels.csv", "test_public", 5),
    ):
        write_dataset(
            root / subset,
            lambda person, view, shot: f"{person}/{view[0]}/{view[1]}/{shot}_RGB.png",
            person_count=3,
            cameras=views,
            first_person=first_person,
            get_depth_path=get_sibling_depth_path,
        )
        rows = [
            f"7;{person};{camera};{direction};{person}\\{camera}\\{direction}"
            for person in range(first_person, first_person + 3)
            for camera, direction in views
        ]
        (root / csv_name).write_text("\r\n".join(["gallery_id;Person_ID;cam_name;passage_name;path", *rows]))


def test_make_splits_market_drops_junk_and_keeps_distractors(market_items):
    (split,) = make_splits(market_items, needs_training=True, split_count=None, seed=0)
    assert len(split.train) == 16
    assert len(split.queries) == 16
    assert len(split.gallery) == 16


def test_ignore_mask_market_masks_same_person_on_same_camera(market_items):
    (split,) = make_splits(market_items, needs_training=True, split_count=None, seed=0)
    ignored_counts = market_items.compute_ignore_mask(split).sum(1).tolist()
    assert ignored_counts == [2] * 12 + [0] * 4  # the fourth query person is not in the gallery


def test_make_splits_tvrid_gives_three_scenarios(tmp_path):
    write_tvrid(tmp_path)
    items = EvaluationItems(open_dataset(tmp_path), multi_shot=True)
    splits = make_splits(items, needs_training=False, split_count=None, seed=0)
    compared_counts = [(~items.compute_ignore_mask(split)).sum() for split in splits]
    assert compared_counts == [18 * 3, 12 * 3, 6 * 6 + 12 * 3]
    assert items.samples[0][0].file.read().shape[2] == 4
    assert invoke_json("evaluate", tmp_path, "--method", "weighted-lomo")["mAP"] > 0.9


def test_make_splits_depends_only_on_seed(nine_person_items):
    def list_training_items(seed):
        splits = make_splits(nine_person_items, needs_training=True, split_count=5, seed=seed)
        return [split.train.tolist() for split in splits]

    assert list_training_items(seed=1) == list_training_items(seed=1)
    assert list_training_items(seed=1) != list_training_items(seed=2)


def test_make_splits_training_and_test_people_are_disjoint(nine_person_items):
    person_ids = nine_person_items.person_ids
    for split in make_splits(nine_person_items, needs_training=True, split_count=5, seed=1):
        test_people = {*person_ids[split.queries], *person_ids[split.gallery]}
        assert test_people.isdisjoint(person_ids[split.train])
