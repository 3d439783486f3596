"""Simulates a queue: the people in it, and their trajectories under the entrance and exit cameras.

Ground coordinates are in metres from the middle of the counting line. The queue moves towards positive x. The order of
the random draws defines each seed's scene, so changing it changes every simulated result.
"""

import functools
from dataclasses import dataclass
from typing import Dict, List, Optional, Tuple

import numpy as np

from edge_reid.config import Settings
from edge_reid.utils.array_types import FloatArray

CAMERA_NAMES = ("entrance", "exit")
Colour = Tuple[float, float, float]  # RGB, from 0 to 255

_SETTING_RANGES = {
    "seed": (0, 2**32),
    "people": (1, 5000),
    "per_minute": (1, 60),
    "wait_s": (20, 7200),
    "dark": (0, 1),
    "mount_m": (2.5, 6),
}
_MOUNTING_HEIGHT_RANGES_M = ((2.8, 3.6), (3.5, 4.4))  # for each of CAMERA_NAMES

_SKIN_COLOUR = (225, 175, 145)
_HAIR_COLOURS = [
    (22, 19, 18),
    (35, 27, 22),
    (70, 47, 30),
    (110, 75, 45),
    (190, 160, 105),
    (165, 162, 160),
    (135, 65, 35),
]
_HAIR_PROBABILITIES = [0.27, 0.25, 0.18, 0.1, 0.09, 0.08, 0.03]

# One uniform draw decides a group's outcome. Between the first two thresholds, it leaves under a barrier, unobserved.
_TURN_BACK_BELOW = 0.02
_REACH_EXIT_ABOVE = 0.05
_OVERTAKE_ABOVE = 0.93

_PATH_HALF_LENGTH_M = 3.5  # people appear and disappear this far from the line
_VISIBLE_DISTANCE_M = 2.2  # from the line; collisions farther away are out of view
_ABREAST_SPACING_M = 0.48  # shoulder to shoulder
_ROW_SPACING_M = 0.6
_MIN_CLEARANCE_M = 0.46
_LUGGAGE_CLEARANCE_M = 0.15  # added for each piece of luggage in a pair


class Scenario(Settings, frozen=True):
    """The simulator's settings. The field names are the query keys of a `simulated:` address."""

    seed: int = 1
    people: int = 36
    per_minute: float = 18.0
    wait_s: float = 60.0  # the typical wait, which oscillates by a fifth
    dark: float = 0.4  # the fraction of people dressed in black or grey
    mount_m: Optional[float] = None  # the mounting height; by default random for each camera, from 2.8 to 4.4

    def __post_init__(self) -> None:
        for name, (min_value, max_value) in _SETTING_RANGES.items():
            value = getattr(self, name)
            if value is not None and not min_value <= value <= max_value:
                raise ValueError(f"{name} must be from {min_value} to {max_value}, got {value}")


@dataclass(frozen=True)
class SimulatedPerson:
    """The appearance of one person."""

    person_id: int
    height_m: float
    width_factor: float  # about 1
    top_colour: Colour
    stripe_colour: Colour  # equal to `top_colour` for a plain top
    trouser_colour: Colour
    hair_colour: Colour
    skin_colour: Colour
    backpack_colour: Optional[Colour]  # None without a backpack
    luggage: Optional[str]  # "suitcase" or "trolley"
    luggage_colour: Colour
    luggage_height_m: float


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One person's path under one camera, linear between waypoints in ground coordinates."""

    person: SimulatedPerson
    times_s: FloatArray
    xs: FloatArray
    ys: FloatArray
    posture_offset_m: float  # subtracted from the height, since posture differs between the two cameras

    @property
    def heading(self) -> int:
        """1 in the queue's direction, and -1 against it."""
        return 1 if self.xs[-1] > self.xs[0] else -1

    @property
    def crossing_time_s(self) -> float:
        """The time at which the person crosses the counting line."""
        return float(np.interp(0, self.xs * self.heading, self.times_s))

    @property
    def luggage_offset(self) -> Tuple[float, float]:
        """The luggage's x and y from the person. A trolley is pushed ahead, and a suitcase pulled behind and aside."""
        forward_m, sideways_m = (0.8, 0.0) if self.person.luggage == "trolley" else (-0.55, 0.22)
        return forward_m * self.heading, sideways_m * self.heading

    def interpolate_position(self, times_s: FloatArray) -> Tuple[FloatArray, FloatArray]:
        """Return x and y at `times_s`."""
        return np.interp(times_s, self.times_s, self.xs), np.interp(times_s, self.times_s, self.ys)


@dataclass(frozen=True)
class CameraScene:
    """One camera's mounting height, and the trajectories under it in order of their start times."""

    mounting_height_m: float
    trajectories: List[Trajectory]


@functools.lru_cache(4)
def simulate_queue(scenario: Scenario) -> Dict[str, CameraScene]:
    """Return the scene of each of CAMERA_NAMES."""
    rng = np.random.default_rng(scenario.seed)
    mounting_heights_m = [scenario.mount_m or float(rng.uniform(*bounds)) for bounds in _MOUNTING_HEIGHT_RANGES_M]
    entrance_lane, exit_lane = (_Lane(rng, height_m) for height_m in mounting_heights_m)
    departures = _simulate_arrivals(rng, scenario, entrance_lane)
    for exit_time_s, group in sorted(departures, key=lambda departure: departure[0]):
        exit_lane.add_group(group, exit_time_s, heading=1)
    return {"entrance": entrance_lane.build_scene(), "exit": exit_lane.build_scene()}


def get_true_journeys(scenario: Scenario) -> List[Tuple[float, float]]:
    """Return the entry and exit times, in seconds, of each person who reached the exit."""
    scenes = simulate_queue(scenario)
    entry_times_s = {
        trajectory.person.person_id: trajectory.crossing_time_s
        for trajectory in scenes["entrance"].trajectories
        if trajectory.heading > 0
    }
    return [
        (entry_times_s[trajectory.person.person_id], trajectory.crossing_time_s)
        for trajectory in scenes["exit"].trajectories
    ]


def compute_lane_half_width_m(mounting_height_m: float) -> float:
    """Return half the lane width that an installer would choose: within the camera's view at head height."""
    return min(0.75, 0.6 * (mounting_height_m - 1.9) - 0.08)


class _Lane:
    """Schedules groups under one camera so that their trajectories do not collide."""

    def __init__(self, rng: np.random.Generator, mounting_height_m: float) -> None:
        self._rng = rng
        self._mounting_height_m = mounting_height_m
        self._half_width_m = compute_lane_half_width_m(mounting_height_m)
        self._trajectories: List[Trajectory] = []

    def add_group(self, group: List[SimulatedPerson], time_s: float, heading: int) -> float:
        """Add the trajectories of `group`, and return its crossing time: `time_s`, or the next without a collision."""
        rng = self._rng
        speed = rng.uniform(0.7, 1.5)
        pause_s = rng.uniform(1, 3) if rng.random() < 0.08 else 0.0
        pause_x = rng.choice([-1, 1]) * rng.uniform(0.25, 0.8)
        xs = np.array([-_PATH_HALF_LENGTH_M, pause_x, pause_x + 1e-3, _PATH_HALF_LENGTH_M])
        pause_delays = [-1, -1, 0, 0] if pause_x < 0 else [0, 0, 1, 1]  # relative to the crossing time
        time_offsets_s = xs / speed + pause_s * np.array(pause_delays)
        while True:
            trajectories = self._sample_trajectories(group, time_s + time_offsets_s, xs, heading)
            neighbours = [other for other in self._trajectories[-80:] if abs(other.times_s[1] - time_s) < 20]
            if not any(_has_collision(new, other) for other in reversed(neighbours) for new in trajectories):
                self._trajectories += trajectories
                return time_s
            time_s += 0.25

    def build_scene(self) -> CameraScene:
        """Return the scene with all the groups added so far."""
        trajectories = sorted(self._trajectories, key=lambda trajectory: trajectory.times_s[0])
        return CameraScene(self._mounting_height_m, trajectories)

    def _sample_trajectories(
        self, group: List[SimulatedPerson], times_s: FloatArray, xs: FloatArray, heading: int
    ) -> List[Trajectory]:
        """Arrange `group` in rows that fit the lane, along a random straight path."""
        rng = self._rng
        row_size = min(len(group), 1 + int(2 * self._half_width_m / _ABREAST_SPACING_M))
        max_y = self._half_width_m - (row_size - 1) * _ABREAST_SPACING_M / 2
        endpoint_ys = np.clip(rng.uniform(-max_y, max_y) + rng.normal(0, 0.15, 2), -max_y, max_y)
        centre_ys = np.interp(xs, [-_PATH_HALF_LENGTH_M, _PATH_HALF_LENGTH_M], endpoint_ys)
        trajectories = []
        for index, person in enumerate(group):
            row, column = divmod(index, row_size)
            person_xs = (xs - _ROW_SPACING_M * row) * heading
            person_ys = centre_ys + (column - (row_size - 1) / 2) * _ABREAST_SPACING_M
            trajectories.append(Trajectory(person, times_s, person_xs, person_ys, rng.normal(0, 0.012)))
        return trajectories


def _simulate_arrivals(
    rng: np.random.Generator, scenario: Scenario, entrance_lane: _Lane
) -> List[Tuple[float, List[SimulatedPerson]]]:
    """Add every group to `entrance_lane`, and return the exit time and the members of each group that completes."""
    arrival_s = 6.0
    person_count = 0
    wait_phase = rng.uniform(0, 6.3)
    departures = []
    while person_count < scenario.people:
        group_size = min(int(rng.choice([1, 2, 3], p=[0.7, 0.22, 0.08])), scenario.people - person_count)
        group = [
            _sample_person(rng, person_count + index, scenario.dark, may_be_child=index > 0, is_alone=group_size == 1)
            for index in range(group_size)
        ]
        person_count += group_size
        arrival_s += rng.exponential(60 * group_size / scenario.per_minute)
        entry_s = entrance_lane.add_group(group, arrival_s, heading=1)
        typical_wait_s = scenario.wait_s * (1 + 0.2 * np.sin(entry_s / scenario.wait_s / 2 + wait_phase))
        outcome = rng.random()
        if outcome < _TURN_BACK_BELOW:
            entrance_lane.add_group(group, entry_s + rng.uniform(12, 20), heading=-1)
        elif outcome > _REACH_EXIT_ABOVE:
            wait_factor = rng.uniform(0.6, 0.9) if outcome > _OVERTAKE_ABOVE else 1
            wait_s = max(10, typical_wait_s * wait_factor + rng.normal(0, 0.03 * typical_wait_s + 2))
            departures.append((entry_s + wait_s, group))
    return departures


def _sample_person(
    rng: np.random.Generator, person_id: int, dark_fraction: float, may_be_child: bool, is_alone: bool
) -> SimulatedPerson:
    is_child = may_be_child and rng.random() < 0.3
    wears_dark = rng.random() < dark_fraction
    top_colour = _sample_colour(rng, wears_dark)
    luggage = str(rng.choice(["", "suitcase", "trolley"], p=[0.6, 0.28, 0.12])) if is_alone else ""
    return SimulatedPerson(
        person_id=person_id,
        height_m=rng.uniform(1.0, 1.45) if is_child else float(np.clip(rng.normal(1.71, 0.095), 1.48, 2.0)),
        width_factor=rng.uniform(0.88, 1.1),
        top_colour=top_colour,
        stripe_colour=_sample_colour(rng, wears_dark) if rng.random() < 0.2 else top_colour,
        trouser_colour=_sample_colour(rng, wears_dark or rng.random() < 0.6),
        hair_colour=_sample_hair_colour(rng, wears_dark),
        skin_colour=_scale_colour(_SKIN_COLOUR, rng.uniform(0.4, 1.05)),
        backpack_colour=_sample_colour(rng, wears_dark or rng.random() < 0.4) if rng.random() < 0.3 else None,
        luggage=luggage or None,
        luggage_colour=_sample_colour(rng, rng.random() < 0.5),
        luggage_height_m=rng.uniform(0.7, 1.3) if luggage == "trolley" else rng.uniform(0.5, 0.8),
    )


def _sample_colour(rng: np.random.Generator, is_dark: bool) -> Colour:
    """Return a random black or grey if `is_dark`, and otherwise any colour."""
    grey_level = rng.uniform(18, 45) if rng.random() < 0.65 else rng.uniform(60, 130)
    red, green, blue = grey_level + rng.normal(0, 3, 3) if is_dark else rng.uniform(15, 235, 3)
    return red, green, blue


def _sample_hair_colour(rng: np.random.Generator, wears_dark: bool) -> Colour:
    wears_hat = rng.random() < 0.1
    if wears_hat:
        return _sample_colour(rng, wears_dark)
    base_colour = _HAIR_COLOURS[rng.choice(len(_HAIR_COLOURS), p=_HAIR_PROBABILITIES)]
    return _scale_colour(base_colour, rng.uniform(0.85, 1.15))


def _scale_colour(colour: Colour, gain: float) -> Colour:
    red, green, blue = colour
    return red * gain, green * gain, blue * gain


def _has_collision(first: Trajectory, second: Trajectory) -> bool:
    """Return whether the two people, or their luggage, come too close within the camera's view."""
    start_s = max(first.times_s[0], second.times_s[0])
    end_s = min(first.times_s[-1], second.times_s[-1])
    times_s = np.arange(start_s, end_s, 0.15)
    first_x, first_y = first.interpolate_position(times_s)
    second_x, second_y = second.interpolate_position(times_s)
    is_visible = np.minimum(np.abs(first_x), np.abs(second_x)) < _VISIBLE_DISTANCE_M
    for first_dx, first_dy, first_clearance_m in _list_obstacles(first):
        for second_dx, second_dy, second_clearance_m in _list_obstacles(second):
            distances_m = np.hypot(first_x + first_dx - second_x - second_dx, first_y + first_dy - second_y - second_dy)
            if (distances_m[is_visible] < _MIN_CLEARANCE_M + (first_clearance_m + second_clearance_m)).any():
                return True
    return False


def _list_obstacles(trajectory: Trajectory) -> List[Tuple[float, float, float]]:
    """Return the x offset, the y offset and the additional clearance of the person and of any luggage, in metres."""
    obstacles = [(0.0, 0.0, 0.0)]
    if trajectory.person.luggage:
        obstacles.append((*trajectory.luggage_offset, _LUGGAGE_CLEARANCE_M))
    return obstacles
