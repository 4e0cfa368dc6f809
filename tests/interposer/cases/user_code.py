"""The script's own functions, hooks and modes."""

from __future__ import annotations

import torch
from models import WIDTH, energy, gradients, mlp, rows, step_of
from torch import nn
from torch.autograd import graph
from torch.utils._python_dispatch import TorchDispatchMode

from .common import case


@case
def function_that_saves_its_output_and_reads_attributes():
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            output = (x @ weight).tanh()
            ctx.save_for_backward(x, None, weight, output)
            return output

        @staticmethod
        def backward(ctx, slope):
            x, _, weight, output = ctx.saved_tensors
            slope = slope * (1 - output**2)
            weight.main_grad += x.t() @ slope
            return slope @ weight.t(), None

    model, weight = mlp(), nn.Parameter(rows(WIDTH) / 10)
    weight.main_grad = torch.zeros_like(weight)
    return [*step_of(model, model[2:](Product.apply(model[:2](rows()), weight))), weight.main_grad]


@case
def hooks_on_weights_survive():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, gain):
            ctx.save_for_backward(x, gain)
            return x * gain

        @staticmethod
        def backward(ctx, slope):
            x, gain = ctx.saved_tensors
            return slope * gain, (slope * x).sum(0)

    model, calls = mlp().append(nn.LayerNorm(WIDTH)), []
    gain = nn.Parameter(torch.rand(WIDTH))
    for weight in (gain, *model.parameters()):
        weight.register_hook(lambda _: calls.append(1))
    for _ in range(2):
        energy(Scale.apply(model(rows()), gain)).backward()
    return [*gradients(model), torch.tensor(len(calls))]


def partly_under(context):
    model = mlp(4)
    hidden = model[:2](rows())
    with context:
        hidden = model[2:4](hidden)
    return step_of(model, model[4:](hidden))


@case
def own_hooks():
    return partly_under(graph.saved_tensors_hooks(torch.Tensor.bfloat16, torch.Tensor.float))


@case
def save_on_cpu():
    return partly_under(graph.save_on_cpu())


@case
def hooks_forbidden():
    return partly_under(graph.disable_saved_tensors_hooks("none here"))


@case(needs=hasattr(torch._C._autograd.SavedTensor, "data"))
def own_hooks_on_one_tensor():
    model = mlp()
    output = model(rows())
    output.grad_fn._raw_saved_result.register_hooks(torch.Tensor.bfloat16, torch.Tensor.float)
    return step_of(model, output)


@case
def dispatch_mode_sees_nothing_of_ours():
    class Count(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            self.calls += operator is not torch.ops.aten.detach.default
            return operator(*args, **kwargs or {})

    model, x = mlp(), rows()
    with Count() as count:
        energy(model(x)).backward()
    return [*gradients(model), torch.tensor(count.calls)]
