"""The life of a graph."""

from __future__ import annotations

import gc
from concurrent.futures import ThreadPoolExecutor

import torch
from models import WIDTH, energy, gradients, mlp, rows, step_of
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

from .common import case, ordinary_step


@case(raises="RuntimeError")
def backward_after_free():
    loss = energy(mlp()(rows()))
    loss.backward()
    loss.backward()


@case
def graph_retained():
    model = mlp()
    loss = energy(model(rows()))
    for retain in (True, True, False):
        loss.backward(retain_graph=retain)
    return gradients(model)


@case
def abandoned_graphs_need_no_collector():
    gc.disable()
    model = mlp()
    outputs = [StorageWeakRef(model(rows()).untyped_storage()) for _ in range(3)]
    assert all(each.expired() for each in outputs)
    return ordinary_step()


@case
def second_derivative():
    model, x = mlp(), rows(requires_grad=True)
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    return step_of(model, slope.norm(dim=1) - 1)


@case
def batched_output_gradients():
    model = mlp()
    output = model(rows()).square().mean(0)[:3]
    return torch.autograd.grad(output, list(model.parameters()), torch.eye(3), is_grads_batched=True)


@case
def anomaly_detection():
    with torch.autograd.detect_anomaly():
        return ordinary_step()


@case
def read_by_the_script_in_inference_mode():
    model, x = mlp(4), rows(requires_grad=True)
    hidden = model[:2](x)
    node, hidden = hidden.grad_fn, model[2:](hidden)
    with torch.inference_mode():
        seen = node._saved_result
    (slope,) = torch.autograd.grad(energy(hidden), x, create_graph=True)
    return [*step_of(model, slope), seen]


@case
def another_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(ordinary_step).result()


@case
def autograd_in_a_forked_loader():
    class Slopes(torch.utils.data.Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            x = rows(generator=torch.Generator().manual_seed(index), requires_grad=True)
            return torch.autograd.grad(x.sin().tanh().exp().sum(), x)[0]

    model = mlp()
    loader = torch.utils.data.DataLoader(Slopes(), None, num_workers=1, multiprocessing_context="fork")
    return [each for x in loader for each in step_of(model, model(x))]


def checkpointed(reentrant):
    model = nn.Sequential(*(mlp(2).append(nn.Dropout(0.1)) for _ in range(3)))
    x = rows(requires_grad=True)
    for block in model:
        x = checkpoint(block, x, use_reentrant=reentrant)
    return step_of(model, x)


@case
def reentrant_checkpoints():
    return checkpointed(True)


@case
def checkpoints():
    return checkpointed(False)


@case(stores=False)
def a_function_that_sets_off_a_checkpoint():
    class Swish(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            gate = x.sigmoid()
            ctx.save_for_backward(gate * (1 + x * (1 - gate)))
            return x * gate

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0]

    model, x = nn.Linear(WIDTH, WIDTH), rows()
    checkpoint(lambda x: Swish.apply(model(x)), x, use_reentrant=False).sum().backward()
    return gradients(model)
