"""The library must never be why a job dies, or learns something else."""

import os
import resource
import signal
import sys
import threading

import pytest
import torch
from harness import STORE_EVERYTHING, as_bytes, comet_runtime, relative_error, resident_bytes, run
from models import energy, gradients, mlp, rows, step_of


def same_as_plain(work, **options):
    ours = run(work, STORE_EVERYTHING, **options)
    assert as_bytes(ours.value) == as_bytes(run(work).value)
    return ours


def throw():
    raise ValueError("from a hook")


@pytest.mark.parametrize("stop", [throw, lambda: signal.raise_signal(signal.SIGINT)], ids=["raise", "ctrl_c"])
def test_a_backward_pass_that_is_cut_short_can_be_run_again(stop):
    def work():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
        model = mlp(4)
        for _ in range(3):
            hidden = model[:4](rows())
            hook, loss = hidden.register_hook(lambda _: stop()), energy(model[4:](hidden))
            del hidden
            with pytest.raises((ValueError, KeyboardInterrupt)):
                loss.backward(retain_graph=True)
            hook.remove()
            model.zero_grad()
            loss.backward()
        return gradients(model)

    assert same_as_plain(work).stored > 0
    assert relative_error(run(work, "auto").value, run(work).value) < 0.1


def test_ctrl_c_at_any_line_of_ours_leaves_a_graph_that_is_right():
    class Interrupt(KeyboardInterrupt):
        pass

    def work():
        model, x, ours = mlp(3), rows(256), os.path.dirname(comet_runtime.__file__)
        expected, wrong, lines = as_bytes(step_of(model, model(x))), [], 0
        sys.unraisablehook = lambda _: None  # Python drops an interrupt that lands in a finalizer.

        def trace(frame, event, _):
            nonlocal lines
            if not frame.f_code.co_filename.startswith(ours) or frame.f_code.co_name in (
                "__enter__",
                "__exit__",
            ):
                return None
            lines -= event == "line"
            if event == "line" and lines == 0:
                raise Interrupt
            return trace

        for target in range(1, 100_000):
            loss, lines = energy(model(x)), target
            try:
                sys.settrace(trace)
                loss.backward(retain_graph=True)
            except Interrupt:
                pass
            finally:
                sys.settrace(None)
            model.zero_grad()
            loss.backward()
            if as_bytes(gradients(model)) != expected:
                wrong.append(target)
            if lines > 0:
                return target, wrong
        raise AssertionError("the pass never ran to its end")

    tried, wrong = run(work, STORE_EVERYTHING).value
    assert tried > 10  # All the lines of Python that an unsampled pass has.
    assert not wrong


def test_an_out_of_memory_error_can_be_caught_and_retried():
    def work():
        model = mlp(8)
        step_of(model, model(rows()))
        limit = resource.getrlimit(resource.RLIMIT_DATA)
        big, small = rows(1 << 17), rows()
        resource.setrlimit(resource.RLIMIT_DATA, (resident_bytes("VmData") + (200 << 20), limit[1]))
        with pytest.raises((RuntimeError, MemoryError)):
            step_of(model, model(big))
        resource.setrlimit(resource.RLIMIT_DATA, limit)
        model.zero_grad()
        return step_of(model, model(small))

    ours = same_as_plain(work, may_warn=True)
    assert ours.of("step")[-1]["saved_bytes"] <= 4 << 20
    assert not ours.of("step")[-1].get("uncompressed")


def test_a_disk_that_fills_up_costs_one_warning():
    def work():
        model = mlp()
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limit = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, limit[1]))
        for _ in range(30):
            found = step_of(model, model(rows()))
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
        return found

    assert len(same_as_plain(work, may_warn=True).warnings) == 1


def test_a_fault_in_the_tap_leaves_training_running_uncompressed():
    def work():
        model = mlp(9)
        hidden = model[:14](rows())
        if hooks := sys.modules.get("comet_runtime._hooks"):
            hooks.cuda.is_pinned = None
        step_of(model, model[14:](hidden))
        return step_of(model, model(rows()))

    ours = same_as_plain(work, may_warn=True)
    assert ours.stored > 0
    assert len(ours.warnings) == 1


def test_a_pytorch_that_fails_the_self_test_costs_one_warning_and_gets_no_hooks():
    def work():
        os.environ["LIBCOMET_REPORT_DIR"] = ""
        torch._C._storage_Use_Count = lambda _: 1
        started, model = comet_runtime.enable("auto"), mlp()
        return started, as_bytes(step_of(model, model(rows())))

    def plain():
        model = mlp()
        return False, as_bytes(step_of(model, model(rows())))

    ours = run(work, may_warn=True)
    assert ours.value == run(plain).value
    (warning,) = ours.warnings
    assert "use count" in warning


def test_forking_while_another_thread_compresses():
    def work():
        model, busy_model, x, stop = mlp(), mlp(), rows(), threading.Event()
        expected = as_bytes(step_of(model, model(x)))

        def compress():
            while not stop.is_set():
                busy_model(x)

        thread = threading.Thread(target=compress)
        thread.start()
        statuses = []
        for _ in range(10):
            loss = energy(model(x))
            if (child := os.fork()) == 0:
                signal.alarm(60)
                model.zero_grad()
                loss.backward()
                os._exit(as_bytes(gradients(model)) != expected)
            statuses.append(os.waitpid(child, 0)[1])
        stop.set()
        thread.join()
        return statuses

    assert run(work, STORE_EVERYTHING).value == [0] * 10


def test_verify_changes_no_result():
    def work():
        model = mlp()
        return step_of(model, model(rows()))

    assert as_bytes(run(work, {"verify": True}).value) == as_bytes(run(work, "auto").value)


def test_bookkeeping_does_not_grow_with_changing_shapes_and_abandoned_graphs():
    def work():
        model = mlp()
        for step in range(200):
            loss = energy(model(rows(130 + step)))
            if step % 3:
                loss.backward()
        del loss
        return comet_runtime._native.bookkeeping()

    records, addresses, places = run(work, "auto").value
    assert records == addresses == 0
    assert places < 12


def test_a_save_at_a_known_place_makes_at_most_one_python_call():
    def calls_of_ours(depth):
        model, calls, ours = mlp(depth), 0, os.path.dirname(comet_runtime.__file__)

        def count(frame, event, _):
            nonlocal calls
            calls += event == "call" and frame.f_code.co_filename.startswith(ours)

        energy(model(rows(128))).backward()
        before = comet_runtime.stats()["tensors_stored"]
        sys.setprofile(count)
        loss = energy(model(rows(128)))
        sys.setprofile(None)
        assert torch.isfinite(loss)
        return calls, comet_runtime.stats()["tensors_stored"] - before

    calls, stored = run(calls_of_ours, STORE_EVERYTHING, 100).value
    assert stored > 90
    assert calls < 1.1 * stored
