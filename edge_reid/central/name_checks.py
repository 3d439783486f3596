"""Finds the names in the matcher's file that do not refer to anything in the fleet registry."""

import difflib
import re
from collections.abc import Collection, Mapping

from edge_reid.central.registry import FleetRegistry

_MIN_SIMILARITY = 0.8


def check_near_matches(cameras_by_queue: Mapping[str, Collection[str]], registry: FleetRegistry) -> None:
    """Raise ValueError for a queue or camera in the file that is not enrolled, but resembles one that is.

    An enrolled name that the file also contains is a near match only if the two differ in case alone. Otherwise they
    are taken to be siblings, one of which has yet to be enrolled.
    """
    listed_cameras = {camera for cameras in cameras_by_queue.values() for camera in cameras}
    for kind, listed, enrolled in (
        ("queue", set(cameras_by_queue), registry.queue_names),
        ("camera", listed_cameras, set(registry.cameras)),
    ):
        for name in sorted(listed - enrolled):
            if kind == "queue" and cameras_by_queue[name]:  # the file defines this queue's cameras itself
                candidates: set[str] = set()
            else:
                candidates = enrolled - listed
            same_names = [other for other in enrolled if other.lower() == name.lower()]
            if near_match := next(iter(same_names), None) or find_near_match(name, candidates):
                raise ValueError(f"{kind} {name} is in the file but is not enrolled: did you mean {near_match}?")


def find_near_match(name: str, candidates: Collection[str]) -> str | None:
    """Return the candidate of which `name` may be a misspelling. Names with different numbers are distinct."""
    numbers = re.findall("[0-9]+", name)
    by_lowercase = {other.lower(): other for other in candidates if re.findall("[0-9]+", other) == numbers}
    matches = difflib.get_close_matches(name.lower(), by_lowercase, n=1, cutoff=_MIN_SIMILARITY)
    return by_lowercase[matches[0]] if matches else None
