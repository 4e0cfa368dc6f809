#!/usr/bin/env python3
"""Trains an image classifier on Fashion-MNIST, or on a folder with one subfolder a class."""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from command_line import memory_mib, positive
from images import Batch, Data, fashion_mnist, image_folder
from models import build_model
from torch import nn
from torch.utils.data import DataLoader
from tqdm import tqdm


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="an image folder; default: Fashion-MNIST")
    add("--model", help="resnet20, or any of torchvision's; default: resnet20, or resnet50 with --data")
    add("--image-size", type=positive, default=224, help="with --data; default: %(default)s")
    add("--batch-size", type=positive, help="default: 256, or 32 with --data")
    add("--steps", type=positive, default=200, help="default: %(default)s")
    add("--test-images", type=positive, default=2000, help="the most to test on; default: %(default)s")
    add("--learning-rate", type=float, default=0.1, help="default: %(default)s")
    add("--seed", type=int, default=0)
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--results", type=Path, help="also write the final figures to this JSON file")
    return parser.parse_args()


def endless(loader: DataLoader[Batch]) -> Iterator[Batch]:
    while True:
        yield from loader


def train(model: nn.Module, data: Data, batch_size: int, args: argparse.Namespace) -> dict[str, float]:
    # A last batch of one image would stop batch normalisation.
    loader = DataLoader(data.train, min(batch_size, len(data.train)), shuffle=True, drop_last=True)
    optimizer = torch.optim.SGD(model.parameters(), args.learning_rate, momentum=0.9, weight_decay=5e-4)
    warm_up = args.steps / 5
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / warm_up) * (1 - step / args.steps)
    )
    seconds, losses = [], []
    model.train()
    before, _ = memory_mib(args.device)
    with tqdm(itertools.islice(endless(loader), args.steps), total=args.steps, unit="step") as progress:
        for images, labels in progress:
            start = time.perf_counter()
            loss = nn.functional.cross_entropy(model(images.to(args.device)), labels.to(args.device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
            seconds.append(time.perf_counter() - start)
            progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    _, peak = memory_mib(args.device)
    return {
        "loss": statistics.mean(losses[-10:]),
        "step_seconds": statistics.median(seconds),
        "peak_mib": peak,
        "growth_mib": peak - before,
    }


@torch.no_grad()
def accuracy(model: nn.Module, data: Data, batch_size: int, device: str) -> float:
    model.eval()
    right = 0
    for images, labels in DataLoader(data.test, batch_size):
        right += int((model(images.to(device)).argmax(1).cpu() == labels).sum())
    return right / len(data.test)


def main() -> None:
    args = parse_arguments()
    torch.manual_seed(args.seed)
    try:
        if args.data:
            data = image_folder(args.data, args.image_size, args.test_images)
        else:
            data = fashion_mnist(args.test_images)
        model = build_model(args.model or ("resnet50" if args.data else "resnet20"), data.classes)
    except (OSError, ValueError, RuntimeError) as error:
        raise SystemExit(f"train.py: {error}") from error
    model.to(args.device)
    batch_size = args.batch_size or (32 if args.data else 256)

    results = train(model, data, batch_size, args)
    results["accuracy"] = accuracy(model, data, batch_size, args.device)

    print(
        "accuracy {accuracy:.1%}, loss {loss:.3f}, {step_seconds:.3f} s a step, "
        "peak memory {peak_mib:.0f} MiB ({growth_mib:.0f} MiB of it from training)".format(**results)
    )
    if args.results:
        args.results.write_text(json.dumps({**results, "device": args.device}))


if __name__ == "__main__":
    main()
