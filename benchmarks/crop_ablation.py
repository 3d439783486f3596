"""Measures whether aligning overhead crops to the heading, or masking them by depth, improves re-identification.

It uses simulated queues.

    python -m benchmarks.crop_ablation
"""

from __future__ import annotations

from unittest import mock

import cv2
import numpy as np

from benchmarks.support import reid_data
from benchmarks.support.tables import print_table
from edge_reid import Line, Pipeline
from edge_reid.models.embedder import Embedder
from edge_reid.perception.frontend import CropCandidate
from edge_reid.perception.overhead.aligned_crops import extract_aligned_crop, warp_to_crop
from edge_reid.perception.overhead.frontend import DepthPass
from edge_reid.perception.tracker import Track
from edge_reid.sources.simulated.camera import SimulatedCamera, format_simulated_address
from edge_reid.sources.simulated.scenario import CAMERA_NAMES, Scenario
from edge_reid.utils.array_types import FloatArray, ImageArray

VARIANT_NAMES = ("Aligned (the default)", "Not aligned, with the cameras at right angles", "Aligned and masked")
SEEDS = range(2000, 2004)

_FIXED_HEADINGS = ((1, 0), (0, 1))  # of the unaligned crops, for the entrance and the exit camera
_MIN_BODY_HEIGHT_M = 0.3
_MAX_BODY_RADIUS_M = 0.36


def mask_background(detection_pass: DepthPass, track: Track, crop: ImageArray) -> ImageArray:
    """Return `crop` with grey wherever the nearby depth is mostly floor, or beyond arm's length from the head."""
    roi = detection_pass.roi
    head = detection_pass.heads[track.detection_index]
    depth_map = detection_pass.frame.get_depth(roi.window, roi.head_distance_m)
    fx, fy, cx, cy = depth_map.intrinsics
    depth_m = depth_map.depth_m

    rows, columns = np.indices(depth_m.shape)
    camera_points = depth_m * [(columns - cx) / fx, (rows - cy) / fy, np.ones_like(depth_m)]
    x, y, z = np.einsum("ij,jhw->ihw", roi.ground_plane.axes, camera_points)
    is_above_floor = z + roi.ground_plane.mounting_height_m > _MIN_BODY_HEIGHT_M
    is_body = is_above_floor & (np.hypot(x - head.x, y - head.y) < _MAX_BODY_RADIUS_M)
    votes = np.where(is_body, 1.0, -1.0) * (depth_m > 0)  # a pixel without depth has no vote
    body_mask = cv2.blur(votes, (3, 3)) > 0

    velocity = np.array([track.vx, track.vy + 1e-9])
    corners = detection_pass.get_shoulder_corners(track, velocity / np.hypot(*velocity))
    depth_map_corners = corners[:, :2] / corners[:, 2:] * (fx, fy) + (cx, cy)
    crop_mask = warp_to_crop(body_mask * np.uint8(255), depth_map_corners, 0)
    return np.where(crop_mask[..., None] > 127, crop, np.uint8(128))


def embed_variants(address: str, fixed_heading: tuple[int, int]) -> dict[int, FloatArray]:
    """Run a simulated camera, and return each person's embeddings [variant_count, embedding_size] by person id."""
    get_default_candidate = DepthPass.get_crop_candidate
    embed_crops = Embedder.__call__

    def get_variant_candidate(detection_pass: DepthPass, track: Track) -> CropCandidate | None:
        candidate = get_default_candidate(detection_pass, track)
        if candidate is None:
            return None

        def extract_variants() -> tuple[ImageArray, ImageArray, ImageArray]:
            aligned_crop = candidate.extract_crop()[..., :3]
            corners = detection_pass.geometry.project_points(detection_pass.get_shoulder_corners(track, fixed_heading))
            unaligned_crop = extract_aligned_crop(detection_pass.frame, corners)
            return aligned_crop, unaligned_crop, mask_background(detection_pass, track, aligned_crop)

        return candidate._replace(extract_crop=extract_variants)

    def embed_each_variant(embedder: Embedder, crop_variants: list[tuple]) -> FloatArray:
        return np.array([embed_crops(embedder, crops) for crops in zip(*crop_variants)])

    camera = SimulatedCamera(address)
    candidate_patch = mock.patch.object(DepthPass, "get_crop_candidate", get_variant_candidate)
    with candidate_patch, mock.patch.object(Embedder, "__call__", embed_each_variant):
        crossings = list(Pipeline(camera, Line(*camera.line)).crossings())
    crossings_by_person = reid_data.match_crossings_to_people(camera, crossings)
    return {
        person: crossing.embedding / np.linalg.norm(crossing.embedding, axis=1, keepdims=True)
        for person, crossing in crossings_by_person.items()
    }


def compute_rank1(gallery: FloatArray, queries: FloatArray) -> float:
    """Return the rank-1 accuracy by cosine similarity. Row i of both [person_count, size] arrays is one person."""
    similarities = queries @ (gallery / np.linalg.norm(gallery, axis=1)[:, None]).T
    return float((similarities.argmax(1) == np.arange(len(queries))).mean())


def score_scenario(scenario: Scenario) -> list[tuple[float, float]]:
    """Return each variant's rank-1 accuracy, before and after subtracting each camera's mean embedding."""
    entrance_embeddings, exit_embeddings = (
        embed_variants(format_simulated_address(camera_name, scenario), heading)
        for camera_name, heading in zip(CAMERA_NAMES, _FIXED_HEADINGS)
    )
    people = [person for person in exit_embeddings if person in entrance_embeddings]
    galleries = np.stack([entrance_embeddings[person] for person in people], axis=1)
    query_sets = np.stack([exit_embeddings[person] for person in people], axis=1)
    return [
        (compute_rank1(gallery, queries), compute_rank1(gallery - gallery.mean(0), queries - queries.mean(0)))
        for gallery, queries in zip(galleries, query_sets)
    ]


def main() -> None:
    scores = [score_scenario(Scenario(seed, people=90, per_minute=40, wait_s=20, dark=2 / 3)) for seed in SEEDS]
    rows = [[name, f"{raw:.2f}", f"{centred:.2f}"] for name, (raw, centred) in zip(VARIANT_NAMES, np.mean(scores, 0))]
    print_table("Overhead crops, simulated", ["Crop", "Rank-1", "Rank-1 with each camera's mean removed"], rows)


if __name__ == "__main__":
    main()
