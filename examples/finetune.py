"""Fine-tunes a language model of Transformers on a text or chat file, into a folder that Transformers loads."""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils.data import DataLoader

import epl

IGNORED = -100


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("data", type=Path, help="plain text, or JSON Lines with 'messages' or 'text' in each line")
    parser.add_argument("--devices", type=int, default=1, help="they divide each batch and the optimizer's state")
    parser.add_argument("--out", type=Path, default="tuned", help="the folder for the result")
    parser.add_argument("--lora", type=int, metavar="RANK", help="train a LoRA adapter of this rank, with PEFT")
    parser.add_argument("--epochs", type=int, default=1, help="passes over the data")
    parser.add_argument("--batch-size", type=int, default=8, help="rows in a step, over all devices")
    parser.add_argument("--length", type=int, default=512, help="tokens in a row, at most")
    parser.add_argument("--rate", type=float, help="the peak learning rate; if None, 2e-5, or 2e-4 with LoRA")
    has_gpu = Path("/dev/nvidiactl").exists()
    parser.add_argument("--target", choices=["cpu", "cuda"], default="cuda" if has_gpu else "cpu", help="the devices")
    parser.add_argument("--checkpoint-dir", help="keep the state here, so that the same command resumes")
    options = parser.parse_args()
    for name in ("devices", "lora", "epochs", "batch_size", "length"):
        if (value := getattr(options, name)) is not None and value < 1:
            parser.error(f"--{name.replace('_', '-')} must be 1 or more")
    if options.batch_size % options.devices:
        parser.error(f"--batch-size {options.batch_size} must be a multiple of --devices {options.devices}")
    if options.out.is_file():
        parser.error(f"--out {options.out} is a file, not a folder")
    return options


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").replace("\r\n", "\n")
    except (OSError, UnicodeError) as error:
        sys.exit(f"error: cannot read {path}: {error}")


def tokenize_records(path: Path, text: str, tokenizer: Any) -> Iterator[list[int]]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            match json.loads(line):
                case {"messages": [{"role": _}, *_] as messages}:
                    yield tokenizer.apply_chat_template(messages, return_dict=True)["input_ids"]
                case {"text": str(passage)}:
                    yield tokenizer(passage + (tokenizer.eos_token or ""), verbose=False)["input_ids"]
                case _:
                    raise ValueError("a line must be an object with 'text', or 'messages' that have a 'role'")
        except Exception as error:  # A chat template may raise anything.
            sys.exit(f"error: {path}:{number}: {error}")


def read_rows(path: Path, tokenizer: Any, length: int) -> list[list[int]]:
    """A line of JSON Lines is one row. Plain text is cut into rows."""
    text = read_text(path)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith('{"'):
        rows = list(tokenize_records(path, text, tokenizer))
        if count := sum(len(row) > length for row in rows):
            print(f"note: {count} of {len(rows)} rows are cut to {length} tokens; see --length", file=sys.stderr)
        rows = [row[:length] for row in rows]
    else:
        tokens = tokenizer(text, verbose=False)["input_ids"] if text.strip() else []
        rows = [tokens[start : start + length] for start in range(0, len(tokens), length)]
    return [row for row in rows if len(row) > 1] or sys.exit(f"error: {path} has no text to train on")


def collate(rows: list[list[int]]) -> dict[str, torch.Tensor]:
    """Pads to the batch's longest row. The mask hides the padding, so any token will do."""
    labels = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, IGNORED)
    return {"input_ids": labels.clamp(min=0), "attention_mask": (labels != IGNORED).long(), "labels": labels}


def main() -> None:
    options = parse_options()
    torch.manual_seed(0)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(options.model)
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot load {options.model}: {error}")
    length = min(options.length, getattr(model.config, "max_position_embeddings", options.length))
    rows: Any = read_rows(options.data, tokenizer, length)
    if options.lora:
        import peft

        adapter = peft.LoraConfig(
            task_type="CAUSAL_LM", r=options.lora, lora_alpha=2 * options.lora, target_modules="all-linear"
        )
        model = peft.get_peft_model(model, adapter)

    loader = DataLoader(rows, options.batch_size, shuffle=True, collate_fn=collate)
    steps = options.epochs * len(loader)
    rate = options.rate or (2e-4 if options.lora else 2e-5)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], rate, weight_decay=0)
    warmup = math.ceil(steps / 20)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: min((done + 1) / warmup, 1 - done / steps))
    example = collate([rows[index % len(rows)] for index in range(options.batch_size)])

    epl.init({"zero.level": "v1"} if options.devices > 1 else {})
    with epl.compile(
        model,
        example | {"use_cache": False},
        optimizer,
        options.devices,
        options.target,
        clip_norm=1.0,
        lr_scheduler=scheduler,
        schedule_steps=steps,
        drop_last=False,
        checkpoint_dir=options.checkpoint_dir,
    ) as trainer:
        trainer.train(loader, steps=max(steps - trainer.step_count, 0))
        trainer.save_pretrained(options.out)
    tokenizer.save_pretrained(options.out)
    print(f"Saved {'the adapter' if options.lora else 'the model'} in {options.out}, after {steps} steps.")


if __name__ == "__main__":
    try:
        main()
    except epl.Error as error:
        sys.exit(f"error: {error}")
