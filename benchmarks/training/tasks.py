"""Training jobs on real data, in plain PyTorch."""

from __future__ import annotations

import functools
import pydoc_data.topics
import sys
from pathlib import Path
from typing import Any, Callable, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
import images
import models


class Job(NamedTuple):
    model: nn.Module
    optimizer: torch.optim.Optimizer
    loss: Callable[[], Tensor]  # Draws its batch from PyTorch's generator.
    blocks: list[nn.Module]  # What a user would checkpoint.
    score: Callable[[], float] | None = (
        None  # On held-out data: accuracy in percent, or a language model's loss.
    )


def _children(model: nn.Module, *names: str) -> list[nn.Module]:
    return [each for each in model.modules() if type(each).__name__ in names]


def _photographs(name: str, batch: int) -> Job:
    """Tells which of four photographs a 224-pixel crop was cut from."""
    import skimage.data
    from torchvision.models import get_model

    shots = (getattr(skimage.data, each)() for each in ("astronaut", "chelsea", "coffee", "rocket"))
    pictures = [(torch.tensor(shot).movedim(-1, 0) - 115.0) / 64 for shot in shots]
    model = get_model(name)

    def crop(picture: Tensor) -> Tensor:
        top, left = (int(torch.randint(extent - 224, ())) for extent in picture.shape[1:])
        return picture.narrow(1, top, 224).narrow(2, left, 224)

    def loss() -> Tensor:
        labels = torch.randint(len(pictures), (batch,))
        return F.cross_entropy(model(torch.stack([crop(pictures[label]) for label in labels])), labels)

    blocks = _children(model, "Bottleneck", "BasicBlock", "MBConv", "EncoderBlock")
    if not blocks:  # A plain chain of layers is checkpointed from pool to pool.
        layers, ends = list(model.features), [0]
        ends += [at + 1 for at, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d)]
        blocks = [nn.Sequential(*layers[start:end]) for start, end in zip(ends, ends[1:])]
        model.features = nn.Sequential(*blocks)
    return Job(model, torch.optim.SGD(model.parameters(), 0.002, 0.9), loss, blocks)


def _clothes(model: nn.Module, batch: int, rate: float, side: int = 28) -> Job:
    data = images.fashion_mnist(2000)

    def load(part: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        pixels, labels = map(torch.stack, zip(*(part[row] for row in rows.tolist())))
        return F.interpolate(pixels, side), labels

    def loss() -> Tensor:
        pixels, labels = load(data.train, torch.randint(len(data.train), (batch,)))
        return F.cross_entropy(model(pixels), labels)

    def score() -> float:
        parts = (load(data.test, rows) for rows in torch.arange(len(data.test)).split(100))
        return 100 * sum(int((model(x).argmax(1) == y).sum()) for x, y in parts) / len(data.test)

    optimizer = torch.optim.SGD(model.parameters(), rate, 0.9, weight_decay=5e-4)
    return Job(model, optimizer, loss, _children(model, "Block", "BasicBlock"), score)


def _resnet8(batch: int) -> Job:
    stem = *models.conv_norm(3, 16, 3), nn.ReLU()
    body = map(models.Block, (16, 16, 32), (16, 32, 64))
    return _clothes(
        nn.Sequential(*stem, *body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)), batch, 0.1
    )


def _pretrained_resnet18(batch: int) -> Job:
    import timm

    return _clothes(timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10), batch, 0.03, 56)


def _text(model: Any, encode: Callable[[str], Any], batch: int, length: int, rate: float) -> Job:
    """Predicts the text of Python's reference manual. Every tenth stretch of it is held out."""
    tokens = torch.tensor(list(encode("".join(pydoc_data.topics.topics.values()))))
    stretches = tokens[: len(tokens) // length * length].view(-1, length)
    held_out = torch.arange(len(stretches)) % 10 == 0
    train, test = stretches[~held_out].flatten().unfold(0, length, 1), stretches[held_out][:128]

    def loss_on(rows: Tensor) -> Tensor:
        result: Tensor = model(rows, labels=rows, use_cache=False).loss
        return result

    return Job(
        model.train(),
        torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], rate),
        lambda: loss_on(train[torch.randint(len(train), (batch,))]),
        _children(model, "LlamaDecoderLayer", "GPT2Block"),
        lambda: sum(float(loss_on(rows)) * len(rows) for rows in test.split(8)) / len(test),
    )


def _llama(layers: int, width: int, length: int, batch: int) -> Job:
    from transformers import LlamaConfig, LlamaForCausalLM

    shape = {"hidden_size": width, "intermediate_size": width * 11 // 4, "num_attention_heads": width // 32}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=layers, vocab_size=256, **shape))
    return _text(model, str.encode, batch, length, 2e-3)


def _pretrained(name: str, length: int, rate: float, batch: int, lora: bool = False) -> Job:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for weight in model.parameters():
        weight.data = weight.data.clone()  # Mapped from their file, they would count as growth.
    if lora:
        from peft import LoraConfig, get_peft_model

        model = get_peft_model(model, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    return _text(model, AutoTokenizer.from_pretrained(name).encode, batch, length, rate)


_GPT2, _SMOLLM = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"

# Each with its usual batch size.
WORKLOADS: dict[str, tuple[Callable[[int], Job], int]] = {
    **{
        name: (functools.partial(_photographs, name), 32)
        for name in ("alexnet", "resnet18", "resnet50", "efficientnet_b0")
    },
    **{name: (functools.partial(_photographs, name), 8) for name in ("vgg16", "vit_b_16")},
    "llama": (functools.partial(_llama, 12, 256, 512), 16),
    "resnet8": (_resnet8, 64),
    "small-llama": (functools.partial(_llama, 2, 96, 64), 16),
    "pretrained-resnet18": (_pretrained_resnet18, 32),
    "pretrained-gpt2": (functools.partial(_pretrained, _GPT2, 64, 5e-5), 4),
    "distilgpt2": (functools.partial(_pretrained, _GPT2, 256, 2e-5), 4),
    "smollm-lora": (functools.partial(_pretrained, _SMOLLM, 512, 2e-4, lora=True), 2),
}
