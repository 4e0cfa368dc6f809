"""The autograd node of the lean loss."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._workarounds.dynamo import uncompiled
from .._workarounds.engine import is_graph_retained
from .kept import KeptLogits, KeptProbabilities, Rows

_NO_REDUCTION = 0


class TargetLogProbabilities(torch.autograd.Function):
    """Gives a column with each row's log-softmax at its target, and an *anchor*.

    The anchor is zero, takes no memory, and stands for the whole log-softmax in a gradient's own graph.
    """

    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        target: Tensor,
        weight: Tensor | None,
        ignore_index: int,
        dtype: torch.dtype,
        plan: _native.LossPlan,
    ) -> tuple[Tensor, Tensor]:
        picked = logits.new_empty(len(logits), 1, dtype=dtype)
        is_ignored = (target == ignore_index).unsqueeze(1)
        rows = Rows(plan, target.unsqueeze(1).masked_fill(is_ignored, 0), picked.detach(), logits.dtype)
        probabilities = KeptProbabilities(rows, logits.shape) if plan.stores_probabilities else None
        with torch._C._DisableAutocast():
            for block in rows.blocks():
                logarithms = logits[block].to(dtype).log_softmax(1)
                # Unlike `gather`, this meets a wrong target with the loss's own error.
                losses = torch._C._nn.nll_loss(logarithms, target[block], None, _NO_REDUCTION, ignore_index)  # type: ignore[attr-defined]
                torch.neg(losses, out=picked[block, 0])
                if probabilities is not None:
                    probabilities.add(block, logarithms, is_ignored[block])
                del logarithms
        anchor = picked.new_zeros(()).expand(logits.shape).detach()
        ctx.kept = [probabilities or KeptLogits(rows, logits)]
        ctx.save_for_backward(anchor, target, weight)  # The last two, so that a change to them is an error.
        ctx.set_materialize_grads(False)
        return picked, anchor

    @staticmethod
    @uncompiled
    def backward(ctx: Any, slopes: Tensor | None, through_anchor: Tensor | None) -> tuple[Tensor | None, ...]:
        anchor = ctx.saved_tensors[0]
        is_last = not is_graph_retained()
        kept = ctx.kept.pop() if is_last else ctx.kept[0]
        if slopes is None and through_anchor is None:
            gradient = None
        elif through_anchor is None and not torch.is_grad_enabled() and _native.is_measurable(slopes):
            gradient = _native.call_unseen(lambda: _in_blocks(kept, slopes, is_last))
        else:
            gradient = _as_a_whole(kept, slopes, through_anchor, anchor)
        return gradient, None, None, None, None, None


def _in_blocks(kept: KeptLogits | KeptProbabilities, slopes: Any, is_last: bool) -> Tensor:
    with torch._C._DisableAutocast():
        return kept.gradient(slopes, is_last)


def _as_a_whole(
    kept: KeptLogits | KeptProbabilities, slopes: Tensor | None, through_anchor: Tensor | None, anchor: Tensor
) -> Tensor:
    """For a gradient that is differentiated again, or batched. It takes as much memory as PyTorch's."""
    if torch.is_grad_enabled():
        kept.rows.plan.note_feeds_loss()
    with torch._C._DisableAutocast():
        whole = anchor.new_zeros(anchor.shape)
        if slopes is not None:
            whole = whole.scatter(1, kept.rows.columns, slopes)
        if through_anchor is not None:
            whole = whole + through_anchor
        return kept.differentiable_gradient(whole, anchor).to(kept.rows.logits_type)
