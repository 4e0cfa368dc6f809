"""Runs PyTorch's own samples of each operator under `auto`, with every tensor stored, and compares gradients.

`scripts/sweep` runs this file. Names on its command line pick operators.
"""

import functools
import itertools
import sys
import types
import warnings

import torch
from harness import comet_runtime, run
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

POLICY = {"min_tensor_size": 0, "min_ratio": 0}
MOST_ERROR = 0.25
SAMPLES, STEPS = 6, 2
# A gradient this far below the one that went in is the rounding error of one that cancels to zero.
ROUNDING = 1e-4

OPERATORS = {
    op.full_name: op
    for op in op_db
    if op.supports_autograd and torch.float32 in op.supported_backward_dtypes("cpu")
}
_lines = itertools.count(1000)


def needs_gradient(value):
    return isinstance(value, torch.Tensor) and value.requires_grad and value.layout == torch.strided


def call(op, arguments, keywords):
    return op(*arguments, **keywords)


def at_new_place(function):
    """A copy that the library takes for other code, so that its first step is a first step."""
    return types.FunctionType(function.__code__.replace(co_firstlineno=next(_lines)), globals())


def gradient(apply, sample, seed):
    """And the norm of the one that went in. The operator gets copies that only autograd holds."""
    leaves = []

    def as_activation(value):
        if not needs_gradient(value):
            return value
        leaves.append(value.detach().clone().requires_grad_())
        return leaves[-1].clone()

    torch.manual_seed(seed)
    results = apply(*tree_map(as_activation, ((sample.input, *sample.args), sample.kwargs)))
    results = [each for each in tree_leaves(sample.output_process_fn_grad(results)) if needs_gradient(each)]
    weights = [torch.randn_like(each) for each in results]  # Still held in backward, and so exact.
    loss = sum((result * weight).sum().real for result, weight in zip(results, weights))
    del results
    found = torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True)
    flat = [
        torch.view_as_real(each.resolve_conj()) if each.is_complex() else each.to_dense() for each in found
    ]
    return torch.cat([each.flatten() for each in flat]).double(), sum(float(each.norm()) for each in weights)


def error_of(apply, sample, seed):
    """None if plain PyTorch gives no gradient for this sample."""
    try:
        with comet_runtime.paused():
            exact, scale = gradient(apply, sample, seed)
    except (RuntimeError, ValueError, TypeError):
        return None
    seen, _ = gradient(apply, sample, seed)
    finite = exact.isfinite()
    if not seen[finite].isfinite().all():
        return float("inf")
    return float((seen - exact)[finite].norm() / max(exact[finite].norm(), ROUNDING * scale, 1e-30))


def worst_error(name):
    op, errors = OPERATORS[name], []
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=True))
    for sample in samples[:: max(len(samples) // SAMPLES, 1)]:
        apply = functools.partial(at_new_place(call), op)
        errors += [error_of(apply, sample, step) for step in range(STEPS)]
    return max((each for each in errors if each is not None), default=None)


def sweep(names):
    def work():
        warnings.simplefilter("ignore")
        return {name: error for name in names if (error := worst_error(name)) is not None}

    return run(work, POLICY, may_warn=True)


def main():
    outcome = sweep(sys.argv[1:] or list(OPERATORS))
    errors = outcome.value
    for name in sorted(errors, key=errors.get)[-20:]:
        print(f"{errors[name]:10.3g}  {name}")
    failed = sum(error > MOST_ERROR for error in errors.values())
    inexact = sum(error > 1e-5 for error in errors.values())
    print(*outcome.warnings, sep="\n")
    print(f"{len(errors)} operators, {inexact} with lossy tensors, {failed} with an error over {MOST_ERROR}")
    return failed > 0 or bool(outcome.warnings)


if __name__ == "__main__":
    sys.exit(main())
