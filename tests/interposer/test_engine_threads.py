"""The engine runs a GPU's nodes on a thread of its own. Threads and hooks stand in for that here."""

import threading

import pytest
import torch
from harness import run
from models import mlp, rows
from torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_pause_around_backward_covers_what_another_thread_recomputes(is_paused):
    def script():
        import comet_runtime

        with comet_runtime.paused():
            inner = checkpoint(mlp(), rows().requires_grad_(), use_reentrant=True).sum()
        thread = threading.Thread(target=inner.backward)
        outer = torch.ones((), requires_grad=True)
        outer.register_hook(lambda _: thread.start() or thread.join())
        with comet_runtime.paused() if is_paused else torch.enable_grad():
            outer.backward()

    assert (run(script, "auto").stored == 0) == is_paused


def test_torch_func_works_under_hooks_that_the_thread_only_inherited():
    def script():
        from comet_runtime._workarounds import hook_stack

        def hook(gradient):
            hook_stack._thread.pack_hooks.clear()
            return torch.func.grad(torch.func.grad(lambda x: x**3))(gradient)

        x = torch.ones((), requires_grad=True)
        x.register_hook(hook)
        x.backward()
        return x.grad.item()

    assert run(script, "auto").value == 6
