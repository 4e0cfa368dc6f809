"""Changes to a tensor after it was saved."""

from __future__ import annotations

import numpy as np
import torch
from models import WIDTH, mlp, rows, step_of
from torch import nn
from torch.autograd import graph

from .common import case


@case(raises="RuntimeError")
def activation_changed_in_place():
    model = mlp(4)
    output = model[2:](model[:2](rows()).add_(1))
    return step_of(model, output)


@case(raises="RuntimeError")
def weight_changed_in_place():
    model = mlp()
    output = model(rows())
    with torch.no_grad():
        model[2].weight.add_(1)
    return step_of(model, output)


@case
def change_that_no_used_node_sees():
    model = mlp(4)
    hidden = model[0](rows())
    dead_end = hidden.cos()
    hidden = model[2](hidden.relu_()).add_(hidden)
    return [*step_of(model, model[4:](hidden)), dead_end]


@case
def view_changed_in_place():
    model = mlp(4)
    hidden = model[:3](rows())
    hidden[:, ::2].relu_()
    hidden = model[4:](hidden)
    return step_of(model, hidden)


@case
def change_through_data():
    model = mlp(4)
    first = model[:2](rows())
    second = model[2:4](first)
    first.data.mul_(0.25)
    del first
    return step_of(model, model[4:](second))


@case
def data_replaced():
    model, gain = mlp(), nn.Parameter(rows())
    output = model(rows()) * gain
    gain.data = rows()
    return [*step_of(model, output), gain.grad]


@case
def storage_emptied_and_refilled():
    model = mlp(4)
    hidden = model[:2](rows())
    storage, spare = hidden.untyped_storage(), hidden.detach().clone()
    hidden = model[2:4](hidden)
    storage.resize_(0)
    output = model[4:](hidden)
    storage.resize_(spare.nbytes).copy_(spare.untyped_storage())
    return step_of(model, output)


@case
def memory_of_numpy():
    model, array = mlp(), np.ones((1024, WIDTH), np.float32)
    output = model(torch.from_numpy(array))
    array += 2
    return step_of(model, output)


@case(stores=False)
def mutation_allowed():
    model = mlp()
    with graph.allow_mutation_on_saved_tensors():
        return step_of(model, model(rows()).mul_(3))
