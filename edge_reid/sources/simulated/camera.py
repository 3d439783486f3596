"""The simulated cameras as sources, with addresses such as `simulated:exit?seed=2&people=100`."""

from __future__ import annotations

import math
from collections import deque
from typing import Generator
from urllib.parse import parse_qsl, urlencode

import cv2
import msgspec
import numpy as np

from edge_reid.errors import EdgeReidError
from edge_reid.sources.addresses import SIMULATED_PREFIX, split_simulated_address
from edge_reid.sources.base import Source
from edge_reid.sources.depth import DepthFrame, DepthMap
from edge_reid.sources.frame import BgrFrame
from edge_reid.sources.simulated.primitives import build_barriers, build_person
from edge_reid.sources.simulated.renderer import CAMERA_GEOMETRY, IMAGE_SIZE, Renderer
from edge_reid.sources.simulated.scenario import (
    CAMERA_NAMES,
    Scenario,
    Trajectory,
    compute_lane_half_width_m,
    simulate_queue,
)

_FPS = 10
_EMPTY_SCENE_DURATION_S = 5


def format_simulated_address(camera_name: str, scenario: Scenario) -> str:
    """Return the source address of the camera "entrance" or "exit" in `scenario`."""
    settings = {key: value for key, value in msgspec.structs.asdict(scenario).items() if value is not None}
    return f"{SIMULATED_PREFIX}{camera_name}?{urlencode(settings)}"


class SimulatedFrame(DepthFrame):
    """A rendered frame. `true_depth_m` is its exact depth, to which `get_full_depth` adds sensor noise."""

    def __init__(self, index: int, renderer: Renderer, trajectories: list[Trajectory]) -> None:
        time_s = index / _FPS
        people = [list(build_person(trajectory, time_s)) for trajectory in trajectories]
        image, self.true_depth_m = renderer.render_frame(index, people)
        super().__init__(BgrFrame(index, time_s, cv2.cvtColor(image, cv2.COLOR_RGB2BGR)))
        self._renderer = renderer

    def get_full_depth(self) -> DepthMap:
        return self._renderer.simulate_depth(self.index, self.true_depth_m)


class SimulatedCamera(Source):
    """Renders frames as fast as they are read.

    `scene.trajectories` is the ground truth. `line` (x1, y1, x2, y2) is the counting line for their crossing times.
    """

    simulated = True

    def __init__(self, address: str) -> None:
        camera_name, scenario = _parse_address(address)
        self.name = f"{SIMULATED_PREFIX}{camera_name}"
        self.fps = _FPS
        self.geometry = CAMERA_GEOMETRY
        self._set_size(*IMAGE_SIZE)
        self.scene = simulate_queue(scenario)[camera_name]
        end_times_s = [trajectory.times_s[-1] for trajectory in self.scene.trajectories]
        self.frame_count: int = math.ceil(max(end_times_s, default=_EMPTY_SCENE_DURATION_S) * _FPS)
        rng = np.random.default_rng([scenario.seed, CAMERA_NAMES.index(camera_name)])
        barriers = build_barriers(compute_lane_half_width_m(self.scene.mounting_height_m))
        self._renderer = Renderer(rng, self.scene.mounting_height_m, barriers)
        line_x = round(self._renderer.project_points(np.zeros((1, 3)))[0, 0])
        self.line = (line_x, 0, line_x, self.height)

    def frames(self) -> Generator[SimulatedFrame, None, None]:
        upcoming = deque(self.scene.trajectories)
        active: list[Trajectory] = []
        for index in range(self.frame_count):
            if self.stopped:
                return
            time_s = index / _FPS
            while upcoming and upcoming[0].times_s[0] <= time_s:
                active.append(upcoming.popleft())
            active = [trajectory for trajectory in active if trajectory.times_s[-1] > time_s]
            yield SimulatedFrame(index, self._renderer, active)

    def close(self) -> None:
        """Do nothing: the simulator holds no resources."""


def _parse_address(address: str) -> tuple[str, Scenario]:
    camera_name, query = split_simulated_address(address)
    if camera_name not in CAMERA_NAMES:
        raise EdgeReidError(f"source {address} must be simulated:entrance or simulated:exit")
    try:
        return camera_name, msgspec.convert(dict(parse_qsl(query, keep_blank_values=True)), Scenario, strict=False)
    except msgspec.ValidationError as error:
        raise EdgeReidError(f"{address}: {error}") from None
