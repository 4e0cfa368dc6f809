#!/usr/bin/env python3
"""Fine-tunes a pretrained language model with LoRA and Transformers' Trainer, on a text file."""

from __future__ import annotations

import argparse
import json
import pydoc_data.topics
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from command_line import memory_mib, positive
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

Examples = list[dict[str, torch.Tensor]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a name or folder; default: %(default)s",
    )
    add("--text", type=Path, help="default: Python's reference manual")
    add("--steps", type=positive, default=200, help="default: %(default)s")
    add("--batch-size", type=positive, default=2, help="default: %(default)s")
    add("--length", type=positive, default=512, help="tokens in a sequence; default: %(default)s")
    add("--held-out", type=positive, default=8, help="sequences to validate on; default: %(default)s")
    add("--learning-rate", type=float, default=2e-4, help="default: %(default)s")
    add("--checkpointing", action="store_true", help="turn on gradient checkpointing")
    add("--bfloat16", action="store_true", help="load the weights as bfloat16")
    add("--seed", type=int, default=0)
    add("--results", type=Path, help="also write the final figures to this JSON file")
    return parser.parse_args()


def read_examples(args: argparse.Namespace) -> tuple[Examples, Examples]:
    """The text's last sequences are held out."""
    # The manual has some pages under two names.
    text = args.text.read_text() if args.text else "".join(dict.fromkeys(pydoc_data.topics.topics.values()))
    tokens = torch.tensor(AutoTokenizer.from_pretrained(args.model)(text, verbose=False)["input_ids"])
    sequences = [each for each in tokens.split(args.length) if len(each) == args.length]
    if len(sequences) <= args.held_out:
        raise ValueError(f"the text has only {len(sequences)} sequences; lower --length or --held-out")
    examples = [{"input_ids": each, "labels": each} for each in sequences]
    return examples[: -args.held_out], examples[-args.held_out :]


def build_model(args: argparse.Namespace) -> Any:
    dtype = torch.bfloat16 if args.bfloat16 else torch.float32
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype)
    model.config.use_cache = False
    for weight in model.parameters():
        weight.detach().sum()  # They are mapped from a file, and would count as memory that training adds.
    return get_peft_model(
        model, LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear")
    )


class StepTimes(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(time.perf_counter() - self._start)


def fine_tune(model: Any, training: Examples, held_out: Examples, args: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            output_dir=folder,
            max_steps=args.steps,
            per_device_train_batch_size=args.batch_size,
            per_device_eval_batch_size=1,
            learning_rate=args.learning_rate,
            gradient_checkpointing=args.checkpointing,
            dataloader_pin_memory=torch.cuda.is_available(),
            seed=args.seed,
            logging_steps=20,
            save_strategy="no",
            report_to="none",
        )
        times, device = StepTimes(), str(settings.device)
        trainer = Trainer(model, settings, train_dataset=training, eval_dataset=held_out, callbacks=[times])
        before, _ = memory_mib(device)
        loss = trainer.train().training_loss
        _, peak = memory_mib(device)
        return {
            "loss": loss,
            "validation_loss": trainer.evaluate()["eval_loss"],
            "step_seconds": statistics.median(times.seconds),
            "peak_mib": peak,
            "growth_mib": peak - before,
            "device": device,
        }


def main() -> None:
    args = parse_arguments()
    set_seed(args.seed)
    try:
        training, held_out = read_examples(args)
        model = build_model(args)
    except (OSError, ValueError) as error:
        raise SystemExit(f"finetune.py: {error}") from error

    results = fine_tune(model, training, held_out, args)

    print(
        "validation loss {validation_loss:.4f}, training loss {loss:.4f}, {step_seconds:.2f} s a step, "
        "peak memory {peak_mib:.0f} MiB ({growth_mib:.0f} MiB of it from training)".format(**results)
    )
    if args.results:
        args.results.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
