"""The online matcher, which pairs one queue's exits with its entrances as time advances.

A sighting is buffered until `advance` passes its time. An entrant then joins the `QueueState`. An exit stays pending
for DECISION_LAG_S and is then finalised, which may produce a journey. A sighting is open while its embedding is needed.
"""

from __future__ import annotations

import heapq
import math
from dataclasses import replace
from typing import Collection, Iterable

import numpy as np

from edge_reid.matching.counting_errors import estimate_counting_errors
from edge_reid.matching.exit_finaliser import MAX_EXITS_PER_BATCH, Decisions, ExitFinaliser
from edge_reid.matching.matcher_state import MatcherState, decode_similarity_model, decode_state
from edge_reid.matching.occupancy import QueueEstimate
from edge_reid.matching.open_sightings import OpenSightings
from edge_reid.matching.queue_statistics import (
    DECISION_LAG_S,
    DEFAULT_TARGET_S,
    Figures,
    compute_figures,
)
from edge_reid.matching.records import Exclusion, Journey, Sighting
from edge_reid.matching.repeat_crossings import MAX_DUPLICATE_DELAY_S, MAX_RECROSSING_DELAY_S
from edge_reid.matching.reverse_crossings import match_reverse_crossing
from edge_reid.matching.similarity import SimilarityModel
from edge_reid.matching.snapshots import encode_snapshot
from edge_reid.matching.staff_filter import StaffFilter
from edge_reid.matching.validation import SightingValidator

DEFAULT_MAX_WAIT_S = 4 * 3600.0
MAX_ENTRANTS = 10_000
_TICK_S = 20.0  # all work is done at multiples of this, so results do not depend on how often `advance` is called
MAX_DECISION_DELAY_S = DECISION_LAG_S + _TICK_S

_MAX_EXIT_REVERSAL_DELAY_S = 3.0  # an exit that is reversed later than this still counts


class Matcher:
    """Matches sightings from the cameras `entrances` with those from `exits`, up to `max_wait_s` seconds later.

    Call `add` with sightings in any order. Call `advance` with a watermark: a time before which every camera has
    reported all its sightings.

    Attributes:
        open_ids: A live view of the ids of the sightings whose embeddings are still needed.
        closed_ids: The ids of the sightings that the last `advance` released.
        exclusions: The sightings that the last `advance` found to be staff or duplicates.
        changed: Whether the last `advance` changed the result of `snapshot`.
        refused: The number of invalid sightings, by reason.
    """

    _decision_lag_s = DECISION_LAG_S
    _tick_s = _TICK_S

    def __init__(
        self,
        entrances: Collection[str] = ("entrance",),
        exits: Collection[str] = ("exit",),
        max_wait_s: float = DEFAULT_MAX_WAIT_S,
    ) -> None:
        self._entrance_cameras = entrances
        self._exit_cameras = exits
        self._max_wait_s = max_wait_s
        self._validator = SightingValidator([*entrances, *exits])
        self._sightings = OpenSightings()
        self._buffer: list[tuple[float, int]] = []  # a heap of the (time_s, id) of unprocessed sightings
        self._watermark_s = -math.inf
        self._queue_estimate: QueueEstimate | None = None  # cached until the state changes
        self._load_models(MatcherState(), SimilarityModel())
        self.open_ids = self._sightings.by_id.keys()
        self.closed_ids: list[int] = []
        self.exclusions: list[Exclusion] = []
        self.changed = False
        self.refused = self._validator.refusal_counts

    def add(self, sighting: Sighting) -> None:
        """Buffer `sighting`, unless its id is a duplicate. Raise RefusedSightingError if it is invalid."""
        if sighting.id in self.open_ids:
            return
        if accepted := self._validator.accept_new(sighting):
            self._sightings.by_id[accepted.id] = accepted
            heapq.heappush(self._buffer, (accepted.time_s, accepted.id))

    def advance(self, time_s: float) -> list[Journey]:
        """Process the sightings before the watermark `time_s`, and return the journeys that have become final."""
        decisions = Decisions()
        self.exclusions = decisions.exclusions
        self.closed_ids = self._sightings.closed_ids = []
        self.changed = False
        while (tick_s := self.next_work_s) <= time_s and tick_s < math.inf:
            self._run_tick(tick_s, decisions)
            self.changed = True
        self._expire_state(time_s)
        self._watermark_s = time_s
        return decisions.journeys

    def finish(self) -> list[Journey]:
        """Finalise every exit, discard the remaining entrants, and return the last journeys."""
        return self.advance(math.inf)

    def figures(self, target_s: float = DEFAULT_TARGET_S) -> Figures:
        """Compute the queue's statistics at the last watermark. `target_s` is the wait limit for `under_target`."""
        tick_s = self._tick_s * float(np.floor(self._watermark_s / self._tick_s))
        self._queue_estimate = self._queue_estimate or self._finaliser.compute_queue_estimate()
        errors = estimate_counting_errors(self._state, list(self._entrance_cameras), list(self._exit_cameras))
        return replace(compute_figures(self._state, self._queue_estimate, errors, tick_s, target_s), lines=errors.lines)

    def snapshot(self) -> bytes:
        """Serialise the queue's state and its learned discipline. The result contains no embeddings."""
        return encode_snapshot(self._state)

    def likeness_snapshot(self) -> bytes:
        """Serialise the similarity model. It is larger than `snapshot` and changes slowly, so save it less often."""
        return encode_snapshot(self._similarity_model.to_anonymised())

    def restore(self, snapshot: bytes | None, likeness: bytes | None, still_open: Iterable[Sighting]) -> None:
        """Load a `snapshot` and a `likeness` snapshot into a new matcher, with the sightings that were then open.

        None stands for an empty state. A damaged snapshot, or one from a newer format version, raises
        SnapshotError and leaves the matcher unchanged.
        """
        state = MatcherState() if snapshot is None else decode_state(snapshot)
        self._load_models(state, SimilarityModel() if likeness is None else decode_similarity_model(likeness))
        for sighting in still_open:
            self._sightings.by_id[sighting.id] = self._validator.accept_restored(sighting)
        state.pending_exit_ids = [exit_id for exit_id in state.pending_exit_ids if exit_id in self.open_ids]
        state.return_ids = [return_id for return_id in state.return_ids if return_id in self.open_ids]
        processed_ids = {*state.pending_exit_ids, *state.return_ids, *state.queue.entrant_ids.tolist()}
        self._buffer = sorted(
            (sighting.time_s, sighting.id)
            for sighting in self._sightings.by_id.values()
            if sighting.id not in processed_ids
        )

    def borrow(self, likenesses: Iterable[bytes]) -> None:
        """Use other queues' likeness snapshots as sources for transfer learning.

        `likenesses` is not iterated if every camera pair of this queue already has a trained metric.
        """
        if all(
            self._similarity_model.has_trained_metric(entrance_camera, exit_camera)
            for entrance_camera in self._entrance_cameras
            for exit_camera in self._exit_cameras
        ):
            return
        for snapshot in likenesses:
            self._similarity_model.import_projections(decode_similarity_model(snapshot))

    @property
    def next_work_s(self) -> float:
        """The earliest watermark at which `advance` has a sighting to process or finalise, or infinity."""
        state = self._state
        due_s = min(
            self._staff_filter.next_release_s,
            *(time_s for time_s, _ in self._buffer[:1]),
            *(
                exit_.time_s + self._decision_lag_s
                for exit_ in self._sightings.get_sightings(state.pending_exit_ids[:1])
            ),
            *(self._get_return_expiry_s(item) for item in self._sightings.get_sightings(state.return_ids[:1])),
            math.inf,
        )
        return (due_s // self._tick_s + 1) * self._tick_s if due_s < math.inf else math.inf

    def _load_models(self, state: MatcherState, similarity_model: SimilarityModel) -> None:
        self._state = state
        self._similarity_model = similarity_model
        self._staff_filter = StaffFilter(state, similarity_model, self._sightings)
        self._finaliser = ExitFinaliser(state, similarity_model, self._sightings, self._staff_filter, self._max_wait_s)
        self._queue_estimate = None

    def _run_tick(self, tick_s: float, decisions: Decisions) -> None:
        """Process the buffered sightings before `tick_s`, and finalise what is due then."""
        self._expire_state(tick_s)
        self._queue_estimate = None
        while self._buffer and self._buffer[0][0] < tick_s:
            _, sighting_id = heapq.heappop(self._buffer)
            self._process_sighting(self._sightings.by_id[sighting_id])
        while due_count := self._count_due_exits(tick_s):
            self._queue_estimate = self._finaliser.finalise_exits(due_count, decisions)
        journeys, exclusions = self._staff_filter.resolve_held_journeys(tick_s)
        decisions.journeys += journeys
        decisions.exclusions += exclusions
        self._staff_filter.update_priors(tick_s)
        self._expire_returns(tick_s)
        self._forget_closed_entrants()

    def _expire_state(self, time_s: float) -> None:
        """Erase old embeddings, and the entrants who are too old to match any pending exit or beyond MAX_ENTRANTS."""
        queue = self._state.queue
        cutoff_s = time_s - self._decision_lag_s - self._tick_s - self._max_wait_s
        expired_count = int(np.searchsorted(queue.entry_times_s, cutoff_s))
        excess_count = len(queue.entrant_ids) - MAX_ENTRANTS
        if removal_count := max(expired_count, excess_count):
            self._sightings.close_sightings(queue.remove_oldest_entrants(removal_count))
            self._forget_closed_entrants()
            self._queue_estimate = None
            self.changed = True
        self._validator.expire_ids(cutoff_s)
        self._similarity_model.expire_recent_embeddings(time_s)
        self._staff_filter.model.expire_embeddings(time_s)

    def _forget_closed_entrants(self) -> None:
        matched_ids = self._state.matched_entrant_ids
        matched_ids -= {entrant_id for entrant_id in matched_ids if entrant_id not in self.open_ids}

    def _get_return_expiry_s(self, sighting: Sighting) -> float:
        """Return the time at which the last possible re-crossing of the return `sighting` is due."""
        return sighting.time_s + MAX_RECROSSING_DELAY_S + self._decision_lag_s

    def _expire_returns(self, tick_s: float) -> None:
        """Close the returns that no pending or later exit can follow."""
        for sighting in self._sightings.get_sightings(self._state.return_ids):
            if self._get_return_expiry_s(sighting) < tick_s:
                self._state.get_repeat_model(sighting.camera).add_return(has_recrossed=False)
                self._state.return_ids.remove(sighting.id)
                self._sightings.close_sightings([sighting.id])

    def _process_sighting(self, sighting: Sighting) -> None:
        is_entrance = sighting.camera in self._entrance_cameras
        if sighting.direction == "out":
            if is_entrance:
                self._withdraw_entrant(sighting)
            else:
                self._process_return(sighting)
            return
        if self._detect_duplicate(sighting, is_entrance):
            self._exclude_duplicate(sighting)
            return
        queue = self._state.queue
        queue.first_sighting_s = min(queue.first_sighting_s, sighting.time_s)
        opposite_cameras = self._exit_cameras if is_entrance else self._entrance_cameras
        self._similarity_model.update_camera_means(sighting, is_entrance, opposite_cameras)
        if is_entrance:
            self._add_entrant(sighting)
        else:
            self._add_pending_exit(sighting)

    def _detect_duplicate(self, sighting: Sighting, is_entrance: bool) -> bool:
        """Count an `in` crossing, and return whether it is a second report of one just before."""
        state = self._state
        if is_entrance:
            earlier_ids = state.queue.list_active_ids(since_s=sighting.time_s - MAX_DUPLICATE_DELAY_S)
        else:
            earlier_ids = state.pending_exit_ids[-MAX_EXITS_PER_BATCH:]
        repeat_model = state.get_repeat_model(sighting.camera)
        repeat_model.add_crossing()
        earlier = self._sightings.get_sightings(earlier_ids)
        return repeat_model.detect_duplicate(self._similarity_model, sighting, earlier)

    def _exclude_duplicate(self, sighting: Sighting) -> None:
        self.exclusions.append(Exclusion(sighting.id, sighting.camera, sighting.time_s, "duplicate"))
        self._sightings.close_sightings([sighting.id])

    def _add_entrant(self, sighting: Sighting) -> None:
        (staff_odds,) = self._staff_filter.compute_odds([sighting], is_entrance=True)
        self._state.queue.add_entrant(sighting.id, sighting.camera, sighting.time_s, staff_odds / (1 + staff_odds))
        self._state.traffic.add_arrival(sighting.time_s)

    def _add_pending_exit(self, sighting: Sighting) -> None:
        pending_ids = self._state.pending_exit_ids
        is_late = bool(pending_ids) and self._sightings.by_id[pending_ids[-1]].time_s > sighting.time_s
        pending_ids.append(sighting.id)
        if is_late:
            pending_ids.sort(key=lambda exit_id: self._sightings.by_id[exit_id].time_s)

    def _withdraw_entrant(self, out_sighting: Sighting) -> None:
        """Handle an `out` crossing at an entrance: the person has left the queue."""
        state = self._state
        candidates = self._sightings.get_sightings(
            entrant_id for entrant_id in state.queue.list_active_ids() if entrant_id not in state.matched_entrant_ids
        )
        if entrant := match_reverse_crossing(self._similarity_model, out_sighting, candidates):
            state.queue.withdraw_entrant(entrant.id, out_sighting.time_s)
            state.traffic.remove_arrival(entrant.time_s)
        self._sightings.close_sightings([out_sighting.id])

    def _process_return(self, out_sighting: Sighting) -> None:
        """Handle an `out` crossing at an exit. A person who returns at once is still in the queue."""
        pending_ids = self._state.pending_exit_ids
        exit_ = match_reverse_crossing(self._similarity_model, out_sighting, self._sightings.get_sightings(pending_ids))
        if exit_ and out_sighting.time_s - exit_.time_s <= _MAX_EXIT_REVERSAL_DELAY_S:
            pending_ids.remove(exit_.id)
            self._state.get_repeat_model(exit_.camera).repeat_count += 1
            self._exclude_duplicate(exit_)
            self._sightings.close_sightings([out_sighting.id])
        else:
            self._state.return_ids.append(out_sighting.id)

    def _count_due_exits(self, tick_s: float) -> int:
        """Count the exits in the next batch whose decision lag has elapsed at `tick_s`."""
        exits = self._sightings.get_sightings(self._state.pending_exit_ids[:MAX_EXITS_PER_BATCH])
        return sum(exit_.time_s + self._decision_lag_s < tick_s for exit_ in exits)
