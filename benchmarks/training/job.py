"""One measured process. It prints one line of JSON, and libcomet is in it only if it was preloaded."""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from tasks import WORKLOADS, Job
from torch import Tensor
from torch.utils.checkpoint import checkpoint


def resident_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def narrow(tensor: Tensor) -> tuple[Tensor, torch.dtype]:
    is_activation = tensor.dtype is torch.float32 and tensor.grad_fn is not None
    return (tensor.bfloat16() if is_activation else tensor).detach(), tensor.dtype


def compile_blocks(job: Job, activation_budget: float) -> None:
    """It runs a pass, so that the compiler's own memory does not count as growth."""
    import torch._functorch.config

    torch._functorch.config.activation_memory_budget = activation_budget
    for block in job.blocks:
        block.compile()
    job.loss().backward()
    job.optimizer.zero_grad()


def with_optimizer(job: Job, variant: str) -> Job:
    """The same method and settings, fused or with its state in 8 bits."""
    (group,) = job.optimizer.param_groups
    settings = {name: group[name] for name in ("lr", "momentum", "weight_decay") if name in group}
    kind = type(job.optimizer)
    if variant == "fused":
        return job._replace(optimizer=kind(group["params"], fused=True, **settings))  # type: ignore[call-arg]
    import bitsandbytes

    narrow_kind = getattr(bitsandbytes.optim, f"{kind.__name__}8bit")
    return job._replace(optimizer=narrow_kind(group["params"], **settings))


def cast_to_bfloat16(job: Job) -> None:
    def cast_images(_: object, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(each.bfloat16() if each.is_floating_point() else each for each in inputs)

    job.model.bfloat16().register_forward_pre_hook(cast_images)


def start_second_rank() -> int:
    """Forks, and returns which of the two this is."""
    store = Path(tempfile.mkdtemp(), "store")
    rank = int(os.fork() == 0)
    torch.distributed.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=2)
    return rank


def shard(job: Job) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (2,))
    for module in (*job.blocks, job.model):
        fully_shard(module, mesh=mesh)
    job.optimizer.param_groups[0]["params"] = [each for each in job.model.parameters() if each.requires_grad]


def leave_out_weights(job: Job) -> None:
    """Then a step allocates little but feature maps and their gradients, as in Gist's footprint."""
    for module in job.model.modules():
        if isinstance(module, torch.nn.Linear):
            module.requires_grad_(False)  # Each step would make its gradient anew.
    for parameter in job.model.parameters():
        parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
    job.optimizer.step()  # It makes its state.


def noise_of(job: Job, batches: int) -> float:
    """The squared error that compression adds, over the variance of the exact gradient between batches."""

    def gradient(seed: int) -> Tensor:
        torch.manual_seed(seed)
        job.optimizer.zero_grad()
        job.loss().backward()
        return torch.cat([each.grad.flatten() for each in job.model.parameters() if each.grad is not None])

    with sys.modules["comet_runtime"].paused():
        exact = torch.stack([gradient(seed) for seed in range(batches)])
    error = statistics.mean(float((gradient(seed) - exact[seed]).square().sum()) for seed in range(batches))
    return error / float(exact.var(0).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--saving", choices=("none", "checkpoint", "bf16", "cpu", "partition"), default="none"
    )
    parser.add_argument("--activation-budget", type=float, default=1, help="for the compiler's partitioner")
    parser.add_argument("--accumulate", type=int, default=1, metavar="PASSES", help="in each step")
    parser.add_argument("--optimizer", choices=("fused", "8bit"), help="8bit needs bitsandbytes")
    parser.add_argument("--bfloat16", action="store_true", help="keep the weights in it")
    parser.add_argument("--shard", action="store_true", help="over two processes, with FSDP")
    parser.add_argument("--learn", action="store_true", help="follow a schedule, then measure the score")
    parser.add_argument("--noise", type=int, default=0, metavar="BATCHES", help="measure it at the end")
    parser.add_argument(
        "--maps-only", action="store_true", help="keep weights and their gradients out of the growth"
    )
    parser.add_argument(
        "--paced", action="store_true", help="wait for a line before each step, and print its time and loss"
    )
    options = parser.parse_args()

    rank = start_second_rank() if options.shard else 0
    torch.manual_seed(options.seed)
    build, batch = WORKLOADS[options.workload]
    job = build(options.batch or batch)
    if options.bfloat16:
        cast_to_bfloat16(job)
    if options.shard:
        shard(job)
    if options.optimizer:
        job = with_optimizer(job, options.optimizer)
    if options.saving == "checkpoint":
        for block in job.blocks:
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
    if options.saving == "partition":
        compile_blocks(job, options.activation_budget)
    if options.maps_only:
        leave_out_weights(job)
    hooks: dict[str, contextlib.AbstractContextManager[object]] = {
        "bf16": torch.autograd.graph.saved_tensors_hooks(narrow, lambda packed: packed[0].to(packed[1])),
        "cpu": torch.autograd.graph.save_on_cpu(),
    }
    steps = options.steps
    schedule = torch.optim.lr_scheduler.LambdaLR(
        job.optimizer, lambda done: min(10 * (done + 1) / steps, 1 - done / steps) if options.learn else 1
    )

    Path("/proc/self/clear_refs").write_text("5")
    before, seconds = resident_mib("VmRSS"), []
    for _ in range(steps):
        if options.paced and not sys.stdin.readline():
            return
        start = time.perf_counter()
        job.optimizer.zero_grad(set_to_none=not options.maps_only)
        for _ in range(options.accumulate):
            with hooks.get(options.saving, contextlib.nullcontext()):
                loss = job.loss()
            loss.backward()
        job.optimizer.step()
        schedule.step()
        seconds.append(time.perf_counter() - start)
        if options.paced:
            print(seconds[-1], loss.item(), flush=True)
    result = {
        "batch": options.batch or batch,
        "start_mib": before,
        "growth_mib": resident_mib("VmHWM") - before,
        "step_s": statistics.median((seconds[1:] or seconds)[-5:]),
        "total_s": sum(seconds),
    }
    if library := sys.modules.get("comet_runtime"):
        result.update(library.stats())
    if options.learn and job.score:
        with torch.no_grad():
            job.model.eval()
            result["score"] = job.score()
            job.model.train()
    if options.noise:
        result["noise"] = noise_of(job, options.noise) if library else 0
    if rank == 0:
        print(json.dumps(result))


if __name__ == "__main__":
    main()
