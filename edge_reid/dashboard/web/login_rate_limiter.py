"""Limits password guessing, and the CPU time that hashing passwords can take."""

import time
from collections import deque
from typing import NamedTuple

WINDOW_S = 60
MAX_ATTEMPTS_PER_ADDRESS = 10
MAX_TOTAL_ATTEMPTS = 120


class _Attempt(NamedTuple):
    monotonic_s: float
    address: str


class LoginRateLimiter:
    """A sliding-window rate limiter for login attempts, per client address and in total."""

    def __init__(self) -> None:
        self._attempts: deque[_Attempt] = deque()

    def try_acquire(self, address: str) -> bool:
        """Record an attempt from `address` and return True, or return False if a limit has been reached."""
        now = time.monotonic()
        while self._attempts and self._attempts[0].monotonic_s < now - WINDOW_S:
            self._attempts.popleft()
        address_count = sum(attempt.address == address for attempt in self._attempts)
        if len(self._attempts) >= MAX_TOTAL_ATTEMPTS or address_count >= MAX_ATTEMPTS_PER_ADDRESS:
            return False
        self._attempts.append(_Attempt(now, address))
        return True
