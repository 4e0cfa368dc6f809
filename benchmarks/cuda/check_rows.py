"""The rows of scripts/gpu-check, in the order in which they run: what matters most comes first."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import cost_check
import cudnn_check
import gradient_check
import program_check
import wait_check
from check_library import FORMATS
from check_plan import Plan
from check_runner import Row
from workloads import MODELS, Case, usual_case

_COMPILING_SECONDS = 240


def _seconds(case: Case) -> float:
    return _COMPILING_SECONDS if case.compiled else 60


def _lossless(name: str, case: Case, plan: Plan) -> Row:
    return Row(f"lossless gradients, {name}", partial(gradient_check.lossless, case, plan))


def _lossy(cases: dict[str, Case], plan: Plan) -> Iterator[Row]:
    references = {name: partial(gradient_check.reference, case, plan) for name, case in cases.items()}
    for stored_format in FORMATS:
        for name, case in cases.items():
            job = partial(gradient_check.lossy, case, stored_format, plan)
            yield Row(f"{stored_format} gradients, {name}", job, _seconds(case), references[name])


def _waits(name: str, case: Case, plan: Plan) -> Row:
    return Row(f"no waits, {name}", partial(wait_check.waits, case, plan), _seconds(case))


def _costs(mode: str, stored_format: str | None, plan: Plan, **changes: bool) -> Iterator[Row]:
    for model in MODELS:
        job = partial(cost_check.measure, usual_case(model, **changes), stored_format, plan)
        yield Row(f"{model}, {mode}", job, 90)


def _models(plan: Plan) -> Iterator[Row]:
    yield Row("kernel bytes", partial(program_check.kernels, plan, "bytes", 97 if plan.quick else 1))
    yield Row("preload", partial(program_check.preload, plan))
    yield from _costs("libcomet", "fixed_rate", plan)
    for model in ("resnet50", "transformer"):
        yield _waits(model, usual_case(model, small=True), plan)
    for model in MODELS:
        yield _lossless(model, usual_case(model), plan)
    yield from _lossy({model: usual_case(model) for model in MODELS}, plan)
    yield from _costs("libcomet entropy", "entropy", plan)
    yield from _costs("checkpointed", None, plan, checkpointed=True)
    yield from _costs("plain", None, plan)


def _features(plan: Plan) -> Iterator[Row]:
    resnet, transformer = (
        partial(usual_case, "resnet50", small=True),
        partial(usual_case, "transformer", small=True),
    )
    layouts_and_streams = {
        "channels_last": resnet(channels_last=True, autocast="bfloat16"),
        "a second stream": resnet(on_second_stream="step"),
        "two streams": resnet(on_second_stream="first block"),
    }
    cases = {
        "padded attention, cuDNN": transformer(attention="CUDNN_ATTENTION", padded=True),
        "padded attention, efficient": transformer(attention="EFFICIENT_ATTENTION", padded=True),
        "padded attention, flash": transformer(attention="FLASH_ATTENTION", padded=True),
        "padded attention, math": transformer(attention="MATH", padded=True),
        # On a GPU this backend takes no mask, so the padded row is skipped.
        "causal attention, flash": transformer(attention="FLASH_ATTENTION"),
        "GradScaler": transformer(autocast="float16"),
        **layouts_and_streams,
        "compiled transformer": transformer(compiled=True),
    }
    if not plan.quick:  # Compiling takes most of a run on the CPU.
        cases["compiled resnet"] = resnet(compiled=True)
    yield from _lossy(cases, plan)
    yield _waits("compiled transformer", cases["compiled transformer"], plan)
    for name, case in layouts_and_streams.items():
        yield _lossless(name, case, plan)


def _extras(plan: Plan) -> Iterator[Row]:
    kernels = partial(program_check.kernels, plan)
    yield Row("codec speed", partial(kernels, "speed", 2**14 if plan.quick else 2**27))
    yield Row("a long tensor", partial(kernels, "long", 20_002 if plan.quick else 2**32 + 2**27 + 1002))
    for api in ("legacy", "backend"):
        yield Row(f"CUDA tap, {api} API", partial(cudnn_check.example, plan, api))
    yield Row("CUDA tap, Darknet", partial(cudnn_check.darknet, plan))
    yield Row("CUDA tap, cost of mapping", partial(cudnn_check.mapping, plan), 30)
    yield Row("CUDA tap, PyTorch", partial(cudnn_check.pytorch, plan))
    for tool in ("memcheck", "racecheck", "synccheck"):
        yield Row(f"compute-sanitizer, {tool}", partial(program_check.sanitizer, plan, tool))
    yield from _costs("save_on_cpu", None, plan, offloaded=True)


PARTS = {"models": _models, "features": _features, "extras": _extras}


def machine_row(plan: Plan) -> Row:
    return Row("machine", partial(program_check.machine, plan))
