"""One rank of test_ranks.py."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh

try:
    from torch.distributed.fsdp import fully_shard
except ImportError:  # Before PyTorch 2.6, where it also needs a GPU.
    fully_shard = None


def build():
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.GELU()) for _ in range(3)))


def sharded():
    model, mesh = build(), init_device_mesh("cpu", (2,))
    for part in (*model, model):
        fully_shard(part, mesh=mesh)
    return model


def backward(model):
    (model(torch.randn(512, 256)) - 1).square().mean().backward()


def gradient_with_each_layer_sharded():
    """A layer's weights are gone by the time that the next one's backward computes its result again."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 256), nn.LayerNorm(256), nn.Linear(256, 256), nn.Linear(256, 256))
    model[2].requires_grad_(False)
    for part in (*model, model):
        fully_shard(part, mesh=init_device_mesh("cpu", (2,)))
    for _ in range(3):
        model.zero_grad()
        with torch.autocast("cpu"):
            loss = (model(torch.randn(512, 256)).float() - 1).square().mean()
        loss.backward()
    return model[0].bias.grad.full_tensor().tolist()


dist.init_process_group("gloo")
rank, found = dist.get_rank(), {"weights": {}, "collectives": {}, "ratio": {}}
alone = build()
backward(alone)
found["same_batch"] = alone[1][0].weight.grad[0].tolist()

wrappers = {"ddp": lambda: nn.parallel.DistributedDataParallel(build()), "fsdp2": fully_shard and sharded}
for kind, wrap in wrappers.items():
    if not wrap:
        continue
    model = wrap()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(rank + 1)
    before = dist.group.WORLD._get_sequence_number_for_group()
    for _ in range(4):
        optimizer.zero_grad()
        backward(model)
        optimizer.step()
    found["collectives"][kind] = dist.group.WORLD._get_sequence_number_for_group() - before
    weight = list(model.parameters())[2]
    found["weights"][kind] = (weight.full_tensor() if kind == "fsdp2" else weight)[0].tolist()
    if "comet_runtime" in sys.modules:
        found["ratio"][kind] = sys.modules["comet_runtime"].stats()["ratio"]

found["each_layer_sharded"] = gradient_with_each_layer_sharded() if fully_shard else []
Path(f"rank{rank}.json").write_text(json.dumps(found))
dist.barrier()
if "comet_runtime" in sys.modules:
    sys.modules["comet_runtime"]._native.finish()
os._exit(0)  # gloo's teardown can deadlock.
