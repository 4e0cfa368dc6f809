"""Finds the largest batch under a memory limit, in few trials."""

from __future__ import annotations

from typing import Callable, Dict

Trial = Dict[str, float]  # With "batch" and "growth_mib".
NEAR_ENOUGH = 0.93  # Of the limit, or of a batch that passed it.


def largest_batch(attempt: Callable[[int], Trial], first: int, limit_mib: float) -> Trial | None:
    """The trial of the largest batch that fitted, if any did."""
    trials = [attempt(first)]
    while True:
        fitting = [each for each in trials if each["growth_mib"] <= limit_mib]
        best = max(fitting, key=lambda each: each["batch"], default=None)
        low = best["batch"] if best else 0
        high = min((each["batch"] for each in trials if each["batch"] > low), default=8 * low)
        if low >= min(high - 1, NEAR_ENOUGH * high):
            return best
        if best and best["growth_mib"] >= NEAR_ENOUGH * limit_mib:
            return best
        # The peak is nearly a straight line in the batch.
        before, last = [{"batch": 0.0, "growth_mib": 0.0}, *trials][-2:]
        slope = (last["growth_mib"] - before["growth_mib"]) / (last["batch"] - before["batch"])
        aim = limit_mib * (1 + NEAR_ENOUGH) / 2
        guess = last["batch"] + (aim - last["growth_mib"]) / slope if slope > 0 else high
        batch = round(guess if low < guess < high else (low + high) / 2)
        trials.append(attempt(int(min(max(batch, low + 1), high - 1))))
