"""A hidden Markov model that tracks each lane's head through a sequence of exits: equations (14) and (15).

The hidden state is a position in the order of entry, and a belief has entrant_count + 2 states. State 0 means that the
people now leaving entered before the first sighting, as when a queue is full at start-up. State k is the k-th entrant.
The last state means that the next person to arrive will be served next.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import numpy as np

from edge_reid.matching.linear_recurrence import LinearRecurrence
from edge_reid.utils.array_types import FloatArray, IntArray

_JUMP_PROBABILITY = 0.002  # per exit, to state 0 or any entrant so far, so that a lost head is recovered
_FFT_BLOCK_SIZE = 128


@dataclass(frozen=True)
class ExitSequence:
    """The part of the observation model that all lanes share. Each array is [exit_count], in time order."""

    entrant_counts: IntArray  # entrants before the exit's time
    other_likelihoods: FloatArray  # if the exit is FIFO in no lane, and so leaves every head unchanged
    start_probabilities: FloatArray  # of the transition from state 0 to state 1


class HeadTransition:
    """How a FIFO exit moves its lane's head: equation (14).

    The head stays if the entrance missed the person, at `miss_rate`. Otherwise it moves to the next entrant who will be
    seen to leave in the lane's order, which each is with its element of `memberships`, which are at most 0.99.
    """

    def __init__(self, memberships: FloatArray, miss_rate: float) -> None:
        self._miss_rate = miss_rate
        self._memberships = memberships
        self._forward_skips = LinearRecurrence(1 - memberships)
        self._backward_skips = LinearRecurrence(np.roll(1 - memberships[::-1], 1))

    def advance_belief(self, belief: FloatArray, entrant_count: int, start_probability: float = 0) -> FloatArray:
        """Apply the transition to an unnormalised `belief`, for an exit that follows `entrant_count` entrants."""
        # The mass beyond each entrant.
        passing = self._forward_skips.evaluate(belief[1 : entrant_count + 1])[:entrant_count]
        passing[:-1] *= self._memberships[1:entrant_count]
        advanced = self._miss_rate * belief
        advanced[2 : entrant_count + 2] += (1 - self._miss_rate) * passing
        advanced[0] = belief[0] * (1 - start_probability)
        advanced[1] += belief[0] * start_probability
        return advanced

    def propagate_message(self, message: FloatArray, entrant_count: int, start_probability: float) -> FloatArray:
        """Pass a backward `message` through the transition: the transpose of `advance_belief`."""
        stopping = np.zeros(len(self._memberships))
        stopping[:entrant_count] = message[2 : entrant_count + 2]
        stopping[:entrant_count][:-1] *= self._memberships[1:entrant_count]
        propagated = self._miss_rate * message
        propagated[1:-1] += (1 - self._miss_rate) * self._backward_skips.evaluate(stopping[::-1])[::-1]
        propagated[0] = (1 - start_probability) * message[0] + start_probability * message[1]
        return propagated


@dataclass(frozen=True)
class LaneModel:
    """The model of one lane's head."""

    initial_belief: FloatArray
    likelihoods: FloatArray  # [exit, state]: if the exit is FIFO in this lane, and so advances its head
    transition: HeadTransition


@dataclass(frozen=True)
class HeadBeliefs:
    """The result of `run_forward_backward`. The beliefs are [lane, exit, state]."""

    smoothed: FloatArray  # at the exit, given all the other exits
    predicted: FloatArray  # at the next exit, given the exits up to and including this one
    marginal_likelihoods: FloatArray  # [exit]: given the earlier exits


def convolve_symmetric(values: FloatArray, kernel: FloatArray) -> FloatArray:
    """Convolve the last axis of non-negative `values` with a symmetric `kernel` of odd length, keeping the shape."""
    length = values.shape[-1]
    radius = len(kernel) // 2
    fft_size = ((length + len(kernel)) // _FFT_BLOCK_SIZE + 1) * _FFT_BLOCK_SIZE
    convolved = np.fft.irfft(np.fft.rfft(values, fft_size) * np.fft.rfft(kernel, fft_size), fft_size)
    result: FloatArray = np.maximum(convolved[..., radius : radius + length], 0)
    return result


def run_forward_backward(lanes: Sequence[LaneModel], exits: ExitSequence) -> HeadBeliefs:
    """Run the forward-backward algorithm over one or more exits: equation (15).

    The heads are treated as independent. To each lane, an exit from another lane is one more way to be out of order.
    """
    priors = np.empty((len(lanes), *lanes[0].likelihoods.shape))
    predicted = np.empty_like(priors)
    other_likelihoods = np.empty(priors.shape[:2])
    marginal_likelihoods = np.empty(len(exits.entrant_counts))
    beliefs = np.array([lane.initial_belief for lane in lanes])
    for row, entrant_count in enumerate(exits.entrant_counts.tolist()):
        priors[:, row] = _apply_jump(beliefs, entrant_count)
        joint = [prior * lane.likelihoods[row] for prior, lane in zip(priors[:, row], lanes)]
        lane_likelihoods = [float(lane_joint.sum()) for lane_joint in joint]
        fifo_likelihood = sum(lane_likelihoods)
        marginal_likelihoods[row] = exits.other_likelihoods[row] + fifo_likelihood
        for index, lane in enumerate(lanes):
            other_likelihood = exits.other_likelihoods[row] + (fifo_likelihood - lane_likelihoods[index])
            belief = lane.transition.advance_belief(joint[index], entrant_count, exits.start_probabilities[row])
            belief += other_likelihood * priors[index, row]
            predicted[index, row] = belief / belief.sum()
            other_likelihoods[index, row] = other_likelihood
        beliefs = predicted[:, row]
    smoothed = [
        _run_backward_pass(lane, priors[index], other_likelihoods[index], exits) for index, lane in enumerate(lanes)
    ]
    return HeadBeliefs(np.array(smoothed), predicted, marginal_likelihoods)


def _apply_jump(beliefs: FloatArray, entrant_count: int) -> FloatArray:
    """Limit `beliefs` [lane, state] to the entrants so far, and move _JUMP_PROBABILITY of each.

    Half of it goes to state 0, and half uniformly to the entrants.
    """
    jumped = beliefs * (1 - _JUMP_PROBABILITY)
    jumped[:, entrant_count] = jumped[:, entrant_count:].sum(1)
    jumped[:, entrant_count + 1 :] = 0
    jumped[:, 1 : entrant_count + 1] += _JUMP_PROBABILITY / 2 / max(entrant_count, 1)
    jumped[:, 0] += _JUMP_PROBABILITY / 2
    return jumped


def _run_backward_pass(
    lane: LaneModel, priors: FloatArray, other_likelihoods: FloatArray, exits: ExitSequence
) -> FloatArray:
    """Condition each of `priors` [exit, state] on the later exits, supposing that the exit is FIFO in `lane`."""
    fifo_messages = np.empty_like(priors)
    message = np.ones(priors.shape[1])  # proportional to the likelihood of the later exits, by state
    for row, count in reversed(list(enumerate(exits.entrant_counts.tolist()))):
        fifo_messages[row] = lane.transition.propagate_message(message, count, exits.start_probabilities[row])
        message = fifo_messages[row] * lane.likelihoods[row] + message * other_likelihoods[row]
        message[count + 1 :] = message[count]
        message += _JUMP_PROBABILITY / 2 * (message[0] + message[1 : count + 1].sum() / max(count, 1))
        message /= message.max()
    smoothed: FloatArray = priors * fifo_messages
    smoothed /= smoothed.sum(1, keepdims=True)
    return smoothed
