"""Models people, luggage and barriers as axis-aligned ellipsoids and boxes, in ground coordinates with z up."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Iterator

import numpy as np

from edge_reid.sources.simulated.scenario import Colour, Trajectory

_REFERENCE_HEIGHT_M = 1.72  # body dimensions are given for a person of this height
_STEEL_COLOUR = (150.0, 152.0, 158.0)
_BELT_COLOUR = (30.0, 50.0, 130.0)


@dataclass(frozen=True)
class Primitive:
    """An ellipsoid or a box. `radii` are its half extents along x, y and z, in metres."""

    centre: tuple[float, float, float]
    radii: tuple[float, float, float]
    colour: Colour
    stripe_colour: Colour | None = None
    is_box: bool = False


def build_person(trajectory: Trajectory, time_s: float) -> Iterator[Primitive]:
    """Yield the primitives of a person and their luggage at `time_s`, starting with the head."""
    person = trajectory.person
    x, y = map(float, trajectory.interpolate_position(np.array(time_s)))
    scale = person.height_m / _REFERENCE_HEIGHT_M
    width_scale = person.width_factor * scale**0.8
    head_scale = scale**0.3
    stride = math.sin(x / scale * 4.4 + person.person_id)  # the gait cycle, from -1 to 1
    y += 0.015 * stride
    top_z = person.height_m - trajectory.posture_offset_m + 0.03 * (0.5 - stride**2)  # the head bobs with each step
    shoulder_z = top_z - 0.27 * head_scale
    torso_z = shoulder_z - 0.33 * scale
    stripe_colour = None if person.stripe_colour == person.top_colour else person.stripe_colour

    def get_centre(forward_m: float, sideways_m: float, z: float) -> tuple[float, float, float]:
        return x + forward_m * trajectory.heading, y + sideways_m, z

    hair_radii = 0.1 * head_scale, 0.082 * head_scale, 0.11 * head_scale
    yield Primitive(get_centre(0, 0, top_z - 0.11 * head_scale), hair_radii, person.hair_colour)
    face_radii = 0.08 * head_scale, 0.068 * head_scale, 0.095 * head_scale
    yield Primitive(get_centre(0.03, 0, top_z - 0.15 * head_scale), face_radii, person.skin_colour)
    shoulder_radii = 0.115 * width_scale, 0.215 * width_scale, 0.11
    yield Primitive(get_centre(-0.015, 0, shoulder_z - 0.07), shoulder_radii, person.top_colour, stripe_colour)
    torso_radii = 0.135 * width_scale, 0.18 * width_scale, 0.38 * scale
    yield Primitive(get_centre(0, 0, torso_z), torso_radii, person.top_colour, stripe_colour)
    for side in -1, 1:
        arm_centre = get_centre(-0.06 * side * stride, side * 0.2 * width_scale, torso_z)
        yield Primitive(arm_centre, (0.07, 0.045, 0.3 * scale), person.top_colour)
        leg_centre = get_centre(0.16 * side * stride * scale, side * 0.09 * width_scale, 0.44 * scale)
        yield Primitive(leg_centre, (0.11 * scale, 0.075 * width_scale, 0.46 * scale), person.trouser_colour)
    if person.backpack_colour:
        backpack_centre = get_centre(-0.2 * width_scale, 0, shoulder_z - 0.27 * scale)
        yield Primitive(backpack_centre, (0.11 * scale, 0.15 * scale, 0.23 * scale), person.backpack_colour)
    yield from _build_luggage(trajectory, x, y)


def _build_luggage(trajectory: Trajectory, person_x: float, person_y: float) -> Iterator[Primitive]:
    """Yield the body and the handle of the person's luggage, if any."""
    person = trajectory.person
    dx, dy = trajectory.luggage_offset
    x = person_x + dx
    y = person_y + dy
    half_height_m = person.luggage_height_m / 2
    if person.luggage == "suitcase":
        yield Primitive((x, y, half_height_m), (0.13, 0.2, half_height_m), person.luggage_colour, is_box=True)
        yield Primitive((x + 0.12 * trajectory.heading, y, 0.97), (0.02, 0.09, 0.02), _STEEL_COLOUR, is_box=True)
    elif person.luggage == "trolley":
        half_length_m = 0.2 + 0.1 * (person.person_id % 2)
        yield Primitive((x, y, half_height_m), (half_length_m, 0.26, half_height_m), person.luggage_colour, is_box=True)
        yield Primitive((x - 0.4 * trajectory.heading, y, 1.03), (0.02, 0.28, 0.02), _STEEL_COLOUR, is_box=True)


def build_barriers(lane_half_width_m: float) -> Iterator[Primitive]:
    """Yield the belts, posts and post bases along both sides of the lane."""
    for y in -lane_half_width_m - 0.45, lane_half_width_m + 0.45:
        yield Primitive((0, y, 0.93), (3.2, 0.008, 0.025), _BELT_COLOUR, is_box=True)
        for x in -2.7, -0.9, 0.9, 2.7:
            yield Primitive((x, y, 0.5), (0.035, 0.035, 0.5), _STEEL_COLOUR, is_box=True)
            yield Primitive((x, y, 0.0), (0.17, 0.17, 0.04), _STEEL_COLOUR)
