"""An error that waits for its node in a byte a value. It is converted in slices, to spare the peak."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

_SLICES = 8


def _slices(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Of whole rows."""
    longest = max(range(tensors[0].dim() - 1), key=tensors[0].size)
    return zip(*(each.chunk(_SLICES, longest) for each in tensors))


def _narrow(values: Tensor, narrow: Tensor, scales: Tensor) -> None:
    scales.copy_(values.abs().amax(-1, keepdim=True)).div_(torch.iinfo(torch.int8).max)
    narrow.copy_((values / scales.clamp(min=torch.finfo(torch.float32).tiny)).round_())


class Narrowed:
    """Each row has a scale of its own. `error` has two dimensions or more."""

    def __init__(self, error: Tensor) -> None:
        self._dtype = error.dtype
        self._bytes = torch.empty_like(error, dtype=torch.int8)
        self._scales = error.new_empty((*error.shape[:-1], 1), dtype=torch.float32)
        for values, narrow, scales in _slices(error, self._bytes, self._scales):
            _narrow(values, narrow, scales)

    def widened(self) -> Tensor:
        result = torch.empty_like(self._bytes, dtype=self._dtype)
        for values, narrow, scales in _slices(result, self._bytes, self._scales):
            values.copy_(narrow).mul_(scales)
        return result

    def add(self, error: Tensor) -> None:
        for values, narrow, scales in _slices(error, self._bytes, self._scales):
            _narrow((narrow * scales).add_(values), narrow, scales)
