"""Finds a weight's momentum, in the units of the gradients that backward computes."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import _native
from .._workarounds.dynamo import uncompiled

# Both are by `id` of the parameter. Only an optimizer's parameters get a scale, and it keeps them alive.
_sampled: dict[int, Tensor] = {}  # The gradient's magnitude in a sample, until the optimizer's next step.
_scales: dict[
    int, tuple[weakref.ref[Any], Tensor]
] = {}  # That over what the optimizer saw: the loss's scale.


def _magnitude(tensor: Any) -> Tensor | None:
    """Its mean, which stays on its device."""
    return tensor.detach().abs().mean(dtype=torch.float32) if _native.is_measurable(tensor) else None


def _learn_scales(optimizer: Any) -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return
    for parameter in optimizer.state:
        sampled = _sampled.pop(id(parameter), None)
        if sampled is not None and (used := _magnitude(parameter.grad)) is not None:
            owner, known = _scales.get(id(parameter), (None, 0.0))
            fallback = known if owner and owner() is optimizer else 0.0
            scale = torch.where((sampled > 0) & (used > 0), sampled / used, fallback)
            _scales[id(parameter)] = weakref.ref(optimizer), scale


@functools.lru_cache(maxsize=None)
def _hook_optimizers() -> None:
    """Only at first need, since the hook is on every optimizer."""

    @uncompiled
    def after_step(optimizer: Any, *_: object) -> None:
        if _sampled and not torch.compiler.is_compiling():
            _native.call_unseen(functools.partial(_learn_scales, optimizer))

    register_optimizer_step_post_hook(after_step)


def _share_of_buffer(optimizer: Any, parameter: Tensor) -> float:
    """SGD's buffer is a sum of gradients, of which an average is this share."""
    group = next(each for each in optimizer.param_groups if any(own is parameter for own in each["params"]))
    if group.get("dampening", 1) >= 1:
        return 1
    return float((1 - group["momentum"]) / (1 - group["dampening"]))


def momentum_of(parameter: Tensor, gradient: Tensor) -> Tensor | None:
    """Its mean magnitude as an average of gradients, if it is in reach."""
    _hook_optimizers()
    if (sampled := _magnitude(gradient)) is not None:
        _sampled[id(parameter)] = sampled
    if id(parameter) not in _scales:
        return None
    owner, scale = _scales[id(parameter)]
    optimizer = owner()
    state = {} if optimizer is None else optimizer.state.get(parameter, {})
    if (magnitude := _magnitude(state.get("exp_avg"))) is not None:
        return magnitude * scale
    # RMSprop's buffer is of normalised gradients.
    if "square_avg" in state or (magnitude := _magnitude(state.get("momentum_buffer"))) is None:
        return None
    return magnitude * scale * _share_of_buffer(optimizer, parameter)
