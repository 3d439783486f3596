"""Associates a queue's pending exits with its entrants, and turns those that are due into journeys and exclusions."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from edge_reid.matching.assignment import assign_greedily
from edge_reid.matching.association import AssociationPosterior, PendingExits, associate_exits, finalise_exit
from edge_reid.matching.lane_discovery import revise_lanes, update_lane_search
from edge_reid.matching.matcher_state import HeldJourney, MatcherState
from edge_reid.matching.occupancy import QueueEstimate
from edge_reid.matching.open_sightings import OpenSightings
from edge_reid.matching.order_learning import learn_from_exit
from edge_reid.matching.records import Exclusion, Journey, Sighting
from edge_reid.matching.similarity import PairwiseSimilarity, SimilarityModel, compare_sightings
from edge_reid.matching.staff_filter import MAX_STAFF_WAIT_S, StaffFilter
from edge_reid.utils.array_types import FloatArray, IntArray

MAX_EXITS_PER_BATCH = 300

_MIN_CONFIDENCE = 0.4  # a wrong journey also takes an entrant from their true exit
# Below this, a matched entrant stays open, so that their true exit is not matched with a third person.
_HIGH_CONFIDENCE = 0.9
# A queue that was full at start-up gives only coincidental matches at first. This many confident ones end that phase.
_WARM_UP_JOURNEY_COUNT = 3


@dataclass
class Decisions:
    """What finalising exits has produced."""

    journeys: list[Journey] = field(default_factory=list)
    exclusions: list[Exclusion] = field(default_factory=list)


@dataclass(frozen=True)
class _Batch:
    """The first pending exits, the sightings that they may match, and the posterior."""

    exits: list[Sighting]
    entrants: list[Sighting]  # the open ones
    entrant_indices: IntArray  # of those, in the queue's arrays
    returns: list[Sighting]
    similarity: PairwiseSimilarity
    posterior: AssociationPosterior


class ExitFinaliser:
    """Runs the association on a matcher's `state`, and trains its models on the result."""

    def __init__(
        self,
        state: MatcherState,
        similarity: SimilarityModel,
        sightings: OpenSightings,
        staff_filter: StaffFilter,
        max_wait_s: float,
    ) -> None:
        self._state = state
        self._similarity = similarity
        self._sightings = sightings
        self._staff_filter = staff_filter
        self._max_wait_s = max_wait_s

    def compute_queue_estimate(self) -> QueueEstimate:
        """Return the queue's state after all its pending exits, without finalising or learning anything."""
        return self._build_queue_estimate(
            self._associate_batch(may_train=False) if self._state.pending_exit_ids else None, 0
        )

    def finalise_exits(self, due_count: int, decisions: Decisions) -> QueueEstimate:
        """Finalise the first `due_count` pending exits, using the later ones as evidence too.

        Add the results to `decisions`, and return the equivalent of `compute_queue_estimate`.
        """
        state = self._state
        queue = state.queue

        # Revise the lanes, and release the entrants whom their heads passed long ago.
        revise_lanes(queue, state.traffic, due_count)
        self._sightings.close_sightings(queue.retire_passed_entrants(state.traffic.estimate_longest_wait()))
        decisions.exclusions += self._staff_filter.exclude_passed_entrants()

        # Choose at most one entrant for each exit, among those who have no journey.
        batch = self._associate_batch(may_train=True)
        probabilities = batch.posterior.probabilities[:, batch.entrant_indices]
        is_available = [entrant.id not in state.matched_entrant_ids for entrant in batch.entrants]
        column_by_row = assign_greedily(probabilities * is_available, _MIN_CONFIDENCE)

        # Learn from each due exit, report it, and release the embeddings that are no longer needed.
        customer_rows = []
        for row, exit_ in enumerate(batch.exits[:due_count]):
            finalise_exit(queue, batch.posterior, row)
            is_recrossing = self._exclude_recrossing(batch, row, decisions)
            if not is_recrossing and self._finalise_visit(batch, row, column_by_row, decisions):
                customer_rows.append(row)
            confident_columns = np.flatnonzero(probabilities[row] >= _HIGH_CONFIDENCE)
            self._sightings.close_sightings([exit_.id, *(batch.entrants[column].id for column in confident_columns)])
        update_lane_search(queue, batch.posterior, customer_rows)
        if state.traffic.has_preexisting_exits(queue.first_sighting_s):
            queue.extend_start_up()
        state.pending_exit_ids = state.pending_exit_ids[due_count:]
        state.compared_exit_ids = {exit_.id for exit_ in batch.exits[due_count:]}
        return self._build_queue_estimate(batch, due_count)

    def _associate_batch(self, may_train: bool) -> _Batch:
        """Compute the posterior of the first pending exits. With `may_train`, new exits update the negative scores."""
        state = self._state
        queue = state.queue
        pending_exits = self._sightings.get_sightings(state.pending_exit_ids)
        exits = pending_exits[:MAX_EXITS_PER_BATCH]
        entrant_ids = queue.entrant_ids.tolist()
        entrant_indices = np.flatnonzero([id_ in self._sightings.by_id for id_ in entrant_ids])
        entrants = self._sightings.get_sightings(entrant_ids)

        # Compare appearance and height: equations (1) to (7). A closed entrant has a neutral ratio of 1.
        is_new = np.array([may_train and exit_.id not in state.compared_exit_ids for exit_ in exits])
        similarity = compare_sightings(self._similarity, exits, entrants, is_new, queue.compute_sharpness())
        ratios = np.ones((len(exits), len(entrant_ids)))
        ratios[:, entrant_indices] = similarity.likelihood_ratios

        # Combine that with order and time: equations (8) to (18).
        times_s = np.array([exit_.time_s for exit_ in exits], float)
        interval_s = state.traffic.estimate_exit_interval(times_s)
        returns = self._sightings.get_sightings(state.return_ids)
        pending = PendingExits(
            times_s,
            ratios,
            self._staff_filter.compute_odds(exits, is_entrance=False),
            self._compute_recrossing_odds(exits, returns, ratios, interval_s),
            interval_s,
        )
        posterior = associate_exits(queue, pending, self._max_wait_s)
        return _Batch(exits, entrants, entrant_indices, returns, similarity, posterior)

    def _compute_recrossing_odds(
        self, exits: list[Sighting], returns: list[Sighting], ratios: FloatArray, interval_s: float
    ) -> FloatArray:
        """Return the odds [exit, return]. `ratios` [exit, entrant] are the likelihood ratios of similarity."""
        entry_times_s = self._state.queue.entry_times_s
        odds = np.zeros((len(exits), len(returns)))
        for column, sighting in enumerate(returns):
            later = slice(int(np.searchsorted(entry_times_s, sighting.time_s)), None)
            is_feasible = entry_times_s[later] < np.array([[exit_.time_s] for exit_ in exits])
            odds[:, column] = self._state.get_repeat_model(sighting.camera).compute_recrossing_odds(
                self._similarity, sighting, exits, (ratios[:, later] * is_feasible).sum(1), interval_s
            )
        return odds

    def _exclude_recrossing(self, batch: _Batch, row: int, decisions: Decisions) -> bool:
        """If the exit in `row` is a re-crossing, exclude it and close its return. Return whether it is."""
        probabilities = batch.posterior.recrossing_probabilities[row]
        if probabilities.sum() <= 0.5:
            return False
        exit_ = batch.exits[row]
        repeat_model = self._state.get_repeat_model(exit_.camera)
        repeat_model.repeat_count += 1
        decisions.exclusions.append(Exclusion(exit_.id, exit_.camera, exit_.time_s, "duplicate"))
        return_id = batch.returns[int(probabilities.argmax())].id
        if return_id in self._state.return_ids:
            repeat_model.add_return(has_recrossed=True)
            self._state.return_ids.remove(return_id)
            self._sightings.close_sightings([return_id])
        return True

    def _finalise_visit(self, batch: _Batch, row: int, column_by_row: dict[int, int], decisions: Decisions) -> bool:
        """Finalise the exit in `row`, with its assigned entrant, if any. Return whether it is a customer's."""
        exit_ = batch.exits[row]
        column = column_by_row.get(row)
        entrant = None if column is None else batch.entrants[column]
        visitor = entrant or self._guess_short_visit(batch, row, set(column_by_row.values()))
        is_short = visitor is not None and self._staff_filter.add_visit(visitor, exit_, is_guess=entrant is None)
        if visitor and is_short:
            is_staff = self._staff_filter.model.is_staff_visit(visitor.time_s, exit_.time_s)
        else:
            is_staff = batch.posterior.staff_probabilities[row] > 0.5
        if is_staff:
            if visitor:
                decisions.exclusions.append(
                    self._staff_filter.exclude_entrant(visitor.id, visitor.camera, visitor.time_s)
                )
            decisions.exclusions.append(self._staff_filter.exclude_exit(exit_.id, exit_.camera, exit_.time_s))
            return False

        probabilities = self._learn_from_customer(batch, row, entrant)
        if entrant and column is not None and probabilities[column] >= self._get_min_confidence():
            journey = self._record_journey(entrant, exit_, min(float(probabilities[column]), 1))
            if is_short and self._staff_filter.model.is_undecided:
                self._state.held_journeys.append(HeldJourney(journey, entrant.camera, exit_.camera))
            else:
                decisions.journeys.append(journey)
        return True

    def _guess_short_visit(self, batch: _Batch, row: int, assigned_columns: set[int]) -> Sighting | None:
        """Return a recent entrant who resembles the unassigned exit in `row`, if theirs would be a short visit."""
        waits_s = batch.posterior.window.waits_s[row, batch.entrant_indices]
        columns = np.flatnonzero((waits_s > 0) & (waits_s <= MAX_STAFF_WAIT_S)).tolist()
        entrant_ids = [batch.entrants[column].id for column in columns if column not in assigned_columns]
        entrants = self._sightings.get_sightings(
            entrant_id for entrant_id in entrant_ids if entrant_id not in self._state.matched_entrant_ids
        )
        return self._staff_filter.guess_entrant(batch.exits[row], entrants)

    def _learn_from_customer(self, batch: _Batch, row: int, entrant: Sighting | None) -> FloatArray:
        """Train the models on a customer's exit, and return its probability of matching each open entrant."""
        state = self._state
        exit_ = batch.exits[row]
        posterior = batch.posterior
        customer = learn_from_exit(state.queue, posterior, row, state.traffic.is_mostly_unmatched())
        probabilities: FloatArray = customer.probabilities[batch.entrant_indices]
        batch.similarity.update_model(row, probabilities, posterior.find_negatives(row)[batch.entrant_indices])
        waits_s = posterior.window.waits_s[row]
        state.traffic.add_exit(exit_.time_s, waits_s, customer.probabilities, customer.lane_probabilities)
        state.routes.add_exit(exit_.camera, entrant.camera if entrant else None, customer.miss_probability)
        return probabilities

    def _get_min_confidence(self) -> float:
        """Return the probability that a journey needs, which is higher during the warm-up."""
        state = self._state
        has_few_confident_journeys = state.confident_journey_count < _WARM_UP_JOURNEY_COUNT
        if has_few_confident_journeys and state.traffic.is_warming_up(state.queue.first_sighting_s):
            return _HIGH_CONFIDENCE
        return _MIN_CONFIDENCE

    def _record_journey(self, entrant: Sighting, exit_: Sighting, confidence: float) -> Journey:
        self._state.matched_entrant_ids.add(entrant.id)
        if confidence >= _HIGH_CONFIDENCE:
            self._state.confident_journey_count += 1
        return Journey(entrant.id, exit_.id, entrant.time_s, exit_.time_s, confidence)

    def _build_queue_estimate(self, batch: _Batch | None, finalised_count: int) -> QueueEstimate:
        """Combine the queue's state with the rows of `batch` after the first `finalised_count`."""
        queue = self._state.queue
        if batch is None:
            return QueueEstimate(queue.last_finalised_s, queue.head_beliefs, queue.exit_evidence, np.zeros(0), 0)
        posterior = batch.posterior
        pending = slice(finalised_count, None)
        non_customer_probabilities = posterior.staff_probabilities + posterior.recrossing_probabilities.sum(1)
        unassociated_ids = self._state.pending_exit_ids[len(batch.exits) - finalised_count :]
        unassociated_times_s = [exit_.time_s for exit_ in self._sightings.get_sightings(unassociated_ids)]
        return QueueEstimate(
            batch.exits[-1].time_s,
            posterior.head_beliefs.predicted[:, -1].copy(),
            queue.exit_evidence + posterior.exit_evidence[pending].sum(0),
            np.append(
                posterior.window.times_s[pending][non_customer_probabilities[pending] <= 0.5], unassociated_times_s
            ),
            len(unassociated_ids),
        )
