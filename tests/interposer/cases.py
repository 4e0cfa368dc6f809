"""Uses of autograd that saved-tensor hooks are known to break. Each returns the tensors to compare."""

from __future__ import annotations

import gc
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from models import WIDTH, energy, gradients, mlp, rows, step_of
from torch import nn
from torch.autograd import forward_ad, graph
from torch.fx.experimental.proxy_tensor import make_fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

CASES = []


def case(function=None, *, raises=None, stores=True, needs=True):
    def add(function):
        mark = pytest.mark.skipif(not needs, reason="not in this version of PyTorch")
        CASES.append(pytest.param(function, raises, stores, id=function.__name__, marks=mark))
        return function

    return add(function) if function else add


def ordinary_step():
    model = mlp()
    return step_of(model, model(rows()))


def functional(model):
    return lambda weights, x: energy(torch.func.functional_call(model, weights, (x,)))


def detached(model):
    return {name: each.detach() for name, each in model.named_parameters()}


# Changes to a tensor after it was saved.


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


# The life of a graph.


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


# Kinds of tensor.


@case
def many_views_of_one_storage():
    model = mlp()

    def terms(h):
        left, right = h.chunk(2, 1)
        bits = h.detach().view(torch.int32) & 1
        products = left * right, h[:1].expand_as(h) * h, h * bits
        return *products, h[5:].t().sin(), h.view(-1).unfold(0, 8, 4).cos()

    return step_of(model, sum(each.sum() for each in terms(model(rows()))))


@case
def conjugate_and_negative_views():
    x = rows(dtype=torch.complex64, requires_grad=True)
    energy((x.sin().conj() * x.cos()).imag * x.exp().conj().imag).backward()
    return [x.grad]


@case
def channels_last_with_pooling():
    layers = nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(True), nn.MaxPool2d(3, 1, 1)
    model = nn.Sequential(*layers, nn.Conv2d(16, 16, 1)).to(memory_format=torch.channels_last)
    return step_of(model, model(torch.randn(4, 16, 48, 48).contiguous(memory_format=torch.channels_last)))


@case
def autocast_with_a_weight_used_twice():
    model = nn.Sequential(nn.Linear(256, 256), nn.GELU())
    with torch.autocast("cpu", torch.bfloat16):
        output = model(model(torch.randn(256, 256)))
    return step_of(model, output)


@case
def indices_and_log_probabilities():
    model = nn.Sequential(nn.Embedding(16, 4), nn.Dropout(0.1), nn.Linear(4, 16))
    F.cross_entropy(model(torch.randint(16, (1 << 15,))), torch.randint(16, (1 << 15,))).backward()
    return gradients(model)


@case
def attention_with_infinite_masks():
    q, k, v = (torch.randn(2, 4, 128, 32, requires_grad=True) for _ in range(3))

    def attend():
        mask = torch.full((128, 128), -torch.inf).triu(1) + torch.randn(128, 128)
        scores = q @ k.mT / 6 + mask
        by_hand = (scores - scores.logsumexp(-1, keepdim=True)).exp() @ v
        return by_hand + F.scaled_dot_product_attention(q * 1, k * 1, v * 1, mask)

    energy(attend().tanh()).backward()
    return [q.grad, k.grad, v.grad]


@case
def sharp_attention():
    q, k, v = (torch.randn(64, 16, 32, 8, requires_grad=True) for _ in range(3))
    energy(F.scaled_dot_product_attention(q * 3, k * 3, v * 1, is_causal=True).tanh()).backward()
    return [q.grad, k.grad, v.grad]


@case
def sparse_operands():
    model, links = mlp(), (torch.rand(1024, 1024) < 0.02).float()
    hidden = torch.sparse.mm(links.to_sparse(), model[:2](rows()))
    return step_of(model, model[2:](links.to_sparse_csr() @ hidden))


@case(stores=False)
def mkldnn_layout():
    x = rows(requires_grad=True)
    energy(x.to_mkldnn().relu().relu().to_dense().tanh()).backward()
    return [x.grad]


def nested(layout):
    model = mlp(2, nn.GELU)
    output = model(torch.nested.nested_tensor([rows(700), rows(300)], layout=layout))
    return step_of(model, output.values() if layout is torch.jagged else output.to_padded_tensor(0.0))


@case(stores=False)
def nested_strided():
    return nested(torch.strided)


@case(stores=False)
def nested_jagged():
    return nested(torch.jagged)


@case(stores=False)
def wrapper_subclass():
    class Wrapped(torch.Tensor):
        @staticmethod
        def __new__(cls, inner):
            self = cls._make_wrapper_subclass(cls, inner.shape, strides=inner.stride(), dtype=inner.dtype)
            self.inner = inner
            return self

        @classmethod
        def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
            args, kwargs = tree_map_only(cls, lambda each: each.inner, (args, kwargs or {}))
            return tree_map_only(torch.Tensor, cls, operator(*args, **kwargs))

    x = Wrapped(rows()).requires_grad_()
    x.sin().tanh().exp().sum().backward()
    return [x.grad.inner]


def mesh_of_one():
    from torch.distributed.device_mesh import init_device_mesh

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    return init_device_mesh("cpu", (1,))


@case(needs=torch.distributed.is_available())
def distributed_tensor():
    from torch.distributed._tensor import DTensor, Shard

    model = mlp(4)
    sharded = DTensor.from_local(model[:2](rows()), mesh_of_one(), [Shard(0)])
    return step_of(model, model[2:](sharded.sin().tanh().to_local()))


# Plain PyTorch 2.4 cannot multiply matrices on a mesh of one.
@case(needs=torch.distributed.is_available() and torch.__version__ >= (2, 5))
def tensor_parallel():
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    model, plan = mlp(4), {"0": ColwiseParallel(use_local_output=False), "2": RowwiseParallel()}
    parallelize_module(model, mesh_of_one(), plan)
    found = step_of(model, model(rows()))
    return [each.full_tensor().clone() for each in found[:4]] + found[4:]


@case
def meta_and_fake_tensors():
    for mode in (torch.device("meta"), torch._subclasses.FakeTensorMode()):
        with mode:
            ordinary_step()
    return ordinary_step()


@case
def forward_mode_over_backward():
    model, x = mlp(), rows(requires_grad=True)
    with forward_ad.dual_level():
        (slope,) = torch.autograd.grad(energy(model(forward_ad.make_dual(x, rows()))), x)
        return [each.clone() for each in forward_ad.unpack_dual(slope)]


# The script's own functions, hooks and modes.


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


# Transforms, tracers and compilers.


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
