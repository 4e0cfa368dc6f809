"""Transforms, tracers and compilers."""

from __future__ import annotations

import torch
from models import WIDTH, energy, gradients, mlp, rows, step_of
from torch.autograd import graph
from torch.fx.experimental.proxy_tensor import make_fx

from .common import case, ordinary_step


def functional(model):
    return lambda weights, x: energy(torch.func.functional_call(model, weights, (x,)))


def detached(model):
    return {name: each.detach() for name, each in model.named_parameters()}


@case
def func_grad_and_vjp():
    model, x = mlp(), rows()
    by_grad = torch.func.grad(functional(model))(detached(model), x)
    _, pull = torch.func.vjp(lambda weights: functional(model)(weights, x), detached(model))
    return [*by_grad.values(), *pull(torch.tensor(1.0))[0].values(), *ordinary_step()]


@case
def func_jacobian_and_hessian():
    model, x, scale = mlp(), rows(), torch.rand(2)

    def pair(scale):
        return model(x * scale.sum()).mean(0)[:2]

    jacobian = torch.func.jacrev(pair)(scale)
    return [
        jacobian,
        torch.func.hessian(lambda scale: pair(scale).sum())(scale),
        *step_of(model, jacobian),
        *ordinary_step(),
    ]


@case
def func_jvp_and_vmap():
    model = mlp()
    output, tangent = torch.func.jvp(model, (rows(),), (rows(),))
    mapped = torch.vmap(model)(torch.stack([rows(), rows()]))
    return [*step_of(model, output + tangent + mapped), *ordinary_step()]


@case(raises="RuntimeError", stores=False)
def func_under_own_hooks():
    with graph.save_on_cpu():
        torch.func.grad(energy)(rows())


@case(stores=False)
def make_fx_replayed():
    def slope(weight, x):
        return torch.autograd.grad(energy(((x @ weight).tanh() @ weight).tanh()), weight)

    weight = rows(WIDTH, requires_grad=True)
    return make_fx(slope)(weight, rows())(weight, rows())


@case
def exported():
    program = torch.export.export(mlp(), (rows(),))
    model = program.module()
    return [*step_of(model, model(rows())), torch.tensor(len(program.graph.nodes))]


@case(needs=hasattr(torch.jit, "script"))
def torchscript():
    scripted, traced = torch.jit.script(mlp()), torch.jit.trace(mlp(), rows())
    results = [each for model in (scripted, traced) * 3 for each in step_of(model, model(rows()))]
    return [*results, torch.tensor(len(list(traced.inlined_graph.nodes())))]


def compiled(backend):
    torch._dynamo.config.error_on_recompile = True
    model = mlp(2)
    fast = torch.compile(model, backend=backend, fullgraph=True)
    return [each for _ in range(2) for each in step_of(model, fast(rows()))]


@case
def compiled_by_dynamo_alone():
    return compiled("eager")


@case
def compiled_with_aot_autograd():
    return compiled("aot_eager")


@case(needs=torch.__version__ >= (2, 5))
def func_grad_compiled():
    model = mlp()
    slopes = [
        torch.compile(torch.func.grad(functional(model)), backend=backend, fullgraph=True)(
            detached(model), rows()
        )
        for backend in ("aot_eager", "eager")
    ]
    return [*slopes[0].values(), *slopes[1].values(), *ordinary_step()]


@case
def backward_inside_a_compiled_step_adds_no_graph():
    model, graphs = mlp(), []

    def count(module, _):
        graphs.append(module)
        return module.forward

    @torch.compile(backend=count)
    def step(x):
        hidden = model[:2](x)
        torch._dynamo.graph_break()
        energy(model[2:](hidden)).backward()

    for _ in range(2):
        step(rows())
    return [*gradients(model), torch.tensor(len(graphs))]


@case
def compiled_autograd():
    torch._dynamo.config.compiled_autograd = True
    model = mlp(2)
    loss = energy(model(rows()))
    torch.compile(lambda: loss.backward(), backend="eager")()  # noqa: PLW0108
    return gradients(model)
