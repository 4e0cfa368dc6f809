"""Kinds of tensor."""

from __future__ import annotations

import os

import torch
import torch.nn.functional as F
from models import energy, gradients, mlp, rows, step_of
from torch import nn
from torch.autograd import forward_ad
from torch.utils._pytree import tree_map_only

from .common import case, ordinary_step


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
