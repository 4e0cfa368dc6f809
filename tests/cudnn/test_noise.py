"""The gradients that `auto` gives on the simulated libraries, against PyTorch's exact ones."""

import functools
import gzip
import itertools
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from cudnn_support import BUILD, DATA, Run, run
from torch.nn import functional

STEPS, SETTLED = 24, 10
OTHER_BATCHES = 24


@functools.cache
def batches(batch):
    count = (STEPS + OTHER_BATCHES) * batch
    with gzip.open(DATA / "train-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(16 + count * 784)[16:], np.uint8).astype(np.float32) / 255
    with gzip.open(DATA / "train-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(8 + count)[8:], np.uint8)
    return list(zip(images.reshape(-1, batch, 1, 28, 28), labels.reshape(-1, batch)))


def exact_gradient(weights, images, labels, layers, channels, activation):
    flat = torch.tensor(weights, requires_grad=True)
    inputs = [1] + [channels] * (layers - 1)
    sizes = itertools.chain(*((channels * each * 9, channels, channels) for each in inputs))
    parts = iter(flat.split([*sizes, 10 * channels]))
    x = torch.tensor(images)
    for each in inputs:
        x = functional.conv2d(x, next(parts).view(channels, each, 3, 3), padding=1)
        x = functional.batch_norm(x, None, None, next(parts), next(parts), training=True)
        x = getattr(torch, activation)(x)
    logits = x.mean((2, 3)) @ next(parts).view(10, channels).T
    functional.cross_entropy(logits, torch.tensor(labels).long()).backward()
    return flat.grad.numpy()


@dataclass
class Judged:
    done: Run
    noise: float
    """The squared error of the gradient, over its variance between batches, once bounds have settled."""

    def typical_bound(self):
        places = self.done.places()
        return np.exp(
            np.mean([np.log(each["relative_bound"]) for each in places if "relative_bound" in each])
        )


def judge(folder, policy, mode, batch, layers, channels, activation="relu"):
    data = batches(batch)
    (folder / "in").write_bytes(b"".join(x.tobytes() + y.tobytes() for x, y in data[:STEPS]))
    sizes = map(str, (batch, layers, channels, activation))
    done = run(
        BUILD / "tests/cudnn/cudnn_gradients", folder / "in", folder / "out", mode, *sizes, policy=policy
    )
    steps = np.fromfile(folder / "out", np.float32).reshape(STEPS, 2, -1)[SETTLED:]
    exact = functools.partial(exact_gradient, layers=layers, channels=channels, activation=activation)
    errors = [
        np.square(got - exact(weights, *data[step])).sum()
        for step, (weights, got) in enumerate(steps, SETTLED)
    ]
    variances = [
        np.var([exact(weights, *each) for each in data[STEPS:]], axis=0, ddof=1).sum()
        for weights, _ in steps[::6]
    ]
    return Judged(done, float(np.mean(errors) / np.mean(variances)))


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    if not DATA.is_dir():
        pytest.skip("dataset-fashion-mnist is not installed")
    torch.set_num_threads(1)
    return functools.cache(functools.partial(judge, tmp_path_factory.mktemp("gradients")))


NETWORK = ("legacy", 4, 8, 4)


def test_the_judge_finds_no_noise_in_lossless_gradients(judged):
    assert judged("method: lossless", *NETWORK).noise < 1e-5


@pytest.mark.parametrize(
    ("budget", "network"),
    [(0.02, NETWORK), (0.002, NETWORK), (0.02, ("backend", 8, 4, 8)), (0.02, (*NETWORK, "tanh"))],
)
def test_the_true_noise_is_under_the_budget_and_over_a_fifth_of_it(judged, budget, network):
    result = judged(f"gradient_noise: {budget}", *network)
    assert budget / 5 < result.noise < budget
    assert "warning" not in result.done.log


def test_bounds_follow_the_samples_and_the_budget(judged):
    loose, tight = (judged(f"gradient_noise: {budget}", *NETWORK) for budget in (0.02, 0.002))
    assert 2 < loose.typical_bound() / tight.typical_bound() < 5
    assert 0.01 < loose.done.of_kind("sample")[-1]["planned_noise"] <= 0.02
    places = [each for each in loose.done.places() if each["op"] == "Convolution"]
    bounds = [each["relative_bound"] for each in places if "noise_share" in each]
    assert len(bounds) == 7 and max(bounds) > 1.5 * min(bounds)
