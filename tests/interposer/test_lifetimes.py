"""When a storage is taken, what it is stored as, and when it comes back."""

import pytest
import torch
from harness import as_bytes, comet_runtime, run
from models import cnn, energy, gradients, image_loss, mlp, rows, token_loss, train, transformer
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef


def test_a_storage_is_freed_during_forward_but_never_while_the_script_holds_it():
    def work():
        model = mlp(6)
        held = model[:2](rows())
        values, address = held.clone(), held.data_ptr()
        dropped = model[2:4](held)
        watch = StorageWeakRef(dropped.untyped_storage())
        output = model[4:6](dropped)
        del dropped
        output = model[6:](output)
        freed = watch.expired()
        energy(output).backward()
        return freed, torch.equal(held, values) and held.data_ptr() == address

    assert run(work, "auto").value == (True, True)
    assert run(work).value == (False, True)


def test_each_role_gets_its_encoding():
    def work():
        x = torch.randn(32, 8, 64, 64, requires_grad=True)
        body = nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 1), nn.SiLU(True), nn.Softmax(3), nn.LogSoftmax(1)
        nn.Sequential(*body)(x).sum().backward()

    encodings = {(place["op"], place["field"]): place["encoding"] for place in run(work, "auto").places}
    assert encodings == {
        ("Relu", "result"): "mask",
        ("MaxPool2DWithIndices", "result1"): "window_index",
        ("Convolution", "input"): "bounded",
        ("Silu", "self"): "bounded",
        ("Softmax", "result"): "pointwise",
        ("LogSoftmax", "result"): "none",
    }


def test_a_dropout_mask_is_exact_and_takes_about_a_bit():
    def work():
        x = rows(requires_grad=True)
        torch.dropout(x, 0.3, True).sum().backward()
        return [x.grad]

    outcome = run(work, "auto")
    assert as_bytes(outcome.value) == as_bytes(run(work).value)
    assert outcome.ratio > 24


def test_the_tanh_of_a_gelu_that_is_written_out_is_exact():
    def work():
        x = rows(requires_grad=True) * 20
        (x * (1 + torch.tanh(0.8 * (x + 0.045 * x**3)))).sum().backward()

    assert [place["role"] for place in run(work, "auto").places if place["op"] == "Tanh"] == ["delicate"]


def test_reading_values_that_were_not_kept_names_the_rule_that_keeps_them():
    def work():
        model = nn.Sequential(nn.ReLU(), nn.LogSoftmax(1), *mlp())
        hidden = model[0](rows(requires_grad=True))
        node, hidden = hidden.grad_fn, model[1](hidden)
        hidden = model[2:](hidden)
        return node._saved_result.detach()

    refused = run(work, "auto", may_raise=True)
    assert refused.error == "RuntimeError"
    assert "use: exact" in refused.said
    kept = run(work, {"rules": [{"match": {"module": ""}, "use": "exact"}]})
    assert as_bytes([kept.value]) == as_bytes([run(work).value])


def trained(build, loss):
    model = build()
    train(model, loss, 4)
    return [*gradients(model), *model.parameters()]


@pytest.mark.parametrize("job", [(cnn, image_loss), (transformer, token_loss)])
def test_lossless_and_observe_train_to_identical_weights(job):
    plain = as_bytes(run(trained, None, *job).value)
    assert as_bytes(run(trained, "lossless", *job).value) == plain
    assert as_bytes(run(trained, "observe", *job).value) == plain


def test_one_seed_gives_identical_weights_in_two_runs():
    first, second = (run(trained, "auto", cnn, image_loss) for _ in range(2))
    assert as_bytes(first.value) == as_bytes(second.value)
    assert first.ratio > 6


def test_a_rule_overrides_the_method_for_the_modules_that_it_names():
    rules = [
        {"match": {"module": "4.*"}, "use": "uncompressed"},
        {"match": {}, "use": {"absolute_bound": 0.01}},
    ]
    places = run(trained, {"rules": rules}, cnn, image_loss).places
    inside = [place for place in places if place["module"].startswith("4.")]
    bounded = [place for place in places if place["encoding"] == "bounded"]
    assert inside
    assert all(place["encoding"] == "none" for place in inside)
    assert bounded
    assert all(0 < place["largest_error"] <= 0.01 for place in bounded)


def test_paused_leaves_tensors_alone():
    def work():
        with comet_runtime.paused():
            return trained(cnn, image_loss)

    paused = run(work, "auto")
    assert as_bytes(paused.value) == as_bytes(run(work).value)
    assert paused.stored == 0
