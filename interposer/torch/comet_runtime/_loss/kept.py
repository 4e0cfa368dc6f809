"""The two things that the lean loss may keep for backward, and the logits' gradient from each.

`slopes` is a column: the gradient of each row's log-probability of its target.
"""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native


class Rows(NamedTuple):
    plan: _native.LossPlan
    columns: Tensor  # The targets, with 0 where one is ignored.
    picked: Tensor  # Their log-probabilities, in the type in which the loss is computed.
    logits_type: torch.dtype

    def blocks(self) -> list[slice]:
        size = self.plan.rows
        return [slice(start, start + size) for start in range(0, len(self.columns), size)]


def _copy_on_write(tensor: Tensor) -> Tensor:
    """The two share memory until either is written to. If only one is left by then, nothing is copied."""
    if tensor.untyped_storage().resizable():  # Otherwise NumPy may write to it unseen.
        with contextlib.suppress(RuntimeError):  # As for shared memory.
            return torch._lazy_clone(tensor)
    return tensor.clone()


class KeptLogits:
    """Backward runs PyTorch's own kernels on them, and so gives its bits."""

    def __init__(self, rows: Rows, logits: Tensor) -> None:
        self.rows = rows
        # PyTorch's loss does not save them, so the script is free to change them.
        self._logits = _copy_on_write(logits.detach())
        self._counted = rows.plan.count(logits)

    def gradient(self, slopes: Tensor, is_last: bool) -> Tensor:
        result = self._logits if is_last else torch.empty_like(self._logits)
        for block in self.rows.blocks():
            logarithms = self._logits[block].to(slopes.dtype).log_softmax(1)
            spread = torch.zeros_like(logarithms).scatter_(1, self.rows.columns[block], slopes[block])
            result[block] = torch._log_softmax_backward_data(spread, logarithms, 1, slopes.dtype)
            del logarithms, spread
        return result

    def differentiable_gradient(self, whole: Tensor, anchor: Tensor) -> Tensor:
        logarithms = self._logits.to(anchor.dtype).log_softmax(1) + anchor
        return torch._log_softmax_backward_data(whole, logarithms, 1, anchor.dtype)


class KeptProbabilities:
    """Those of the wrong classes, compressed. Their error is then small beside the gradient, however sure the
    model is."""

    def __init__(self, rows: Rows, shape: torch.Size) -> None:
        self.rows, self._shape = rows, shape
        self._blocks: list[tuple[slice, _native.Packed]] = []

    def add(self, block: slice, logarithms: Tensor, is_ignored: Tensor) -> None:
        """The caller gives up `logarithms`."""
        values = logarithms.exp_().scatter_(1, self.rows.columns[block], 0).mul_(~is_ignored)
        # Flat, since they are no tokens: a small one matters as little as it is small.
        self._blocks.append((block, self.rows.plan.store(values.view(-1))))

    def _empty(self) -> Tensor:
        return self.rows.picked.new_empty(self._shape, dtype=self.rows.logits_type)

    def _measure_noise(self, factors: Tensor) -> None:
        error, number = self._empty(), _native.new_error_number()
        for block, packed in self._blocks:
            if (noisy := _native.perturbed(packed.saved)) is not None:
                torch.mul(
                    noisy.sub_(packed.read()).view(-1, self._shape[1]), factors[block], out=error[block]
                )
            if noisy is None or not _native.inject_error(packed.saved, number, error[block]):
                error[block] = 0
        _native.deliver_error_at_once(number, 0, error)  # So that it is gone before the gradient is made.

    def gradient(self, slopes: Tensor, is_last: bool) -> Tensor:
        factors = -slopes
        _native.probe_within_node(lambda: self._measure_noise(factors))
        result = self._empty()
        for block, packed in self._blocks:
            torch.mul(packed.take(is_last).view(-1, self._shape[1]), factors[block], out=result[block])
        return result.scatter_(1, self.rows.columns, (factors * self.rows.picked.expm1()).to(result.dtype))

    def differentiable_gradient(self, whole: Tensor, anchor: Tensor) -> Tensor:
        others = _native.call_unseen(lambda: torch.cat([packed.read() for _, packed in self._blocks]))
        probabilities: Tensor = others.view(self._shape).scatter(1, self.rows.columns, self.rows.picked.exp())
        return whole - probabilities * anchor.exp() * whole.sum(1, keepdim=True)
