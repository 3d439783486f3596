"""Limits the rate of one camera's messages."""

from __future__ import annotations

MAX_MESSAGES_PER_S = 500.0
_BYTES_PER_EXTRA_TOKEN = 2048


class TokenBucket:
    """Refills at `tokens_per_s`, and holds at most `burst_s` seconds of tokens.

    A node limits itself with a smaller bucket than the one that the matcher enforces.
    """

    def __init__(self, tokens_per_s: float, burst_s: float) -> None:
        self._tokens_per_s = tokens_per_s
        self._capacity = tokens_per_s * burst_s
        self._tokens = self._capacity
        self._refilled_at = 0.0

    def try_consume(self, payload: bytes, now: float) -> bool:
        """Take one token, plus one per 2 KiB of `payload`, or return False. `now` is on the monotonic clock."""
        self._tokens = min(self._capacity, self._tokens + (now - self._refilled_at) * self._tokens_per_s)
        self._refilled_at = now
        cost = 1 + len(payload) // _BYTES_PER_EXTRA_TOKEN
        if self._tokens < cost:
            return False
        self._tokens -= cost
        return True
