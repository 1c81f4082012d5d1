"""An epoch of a small Llama on text of mixed lengths, beside PyTorch with the same collator. Compiling is left out."""

import argparse
import copy
import os
import sys
import time
from pathlib import Path

import torch
import transformers
from torch.utils.data import DataLoader

import epl

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from jobs.tagger import family

VOCAB, ROWS = 8192, 8


def cpu_seconds():
    """Of this process, the ranks, and the tools that have ended."""
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in family("self")]
    return sum(int(ticks) for each in fields for ticks in each[11:15]) / os.sysconf("SC_CLK_TCK")


def collate(rows):
    labels = torch.nn.utils.rnn.pad_sequence(rows, True, -100)
    return {"input_ids": labels.clamp(min=0), "attention_mask": (labels >= 0).long(), "labels": labels}


def pytorch_epoch(model, optimizer, loader):
    losses = []
    for batch in loader:
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=30)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--longest", type=int, default=200)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is shared; use --threads 1")
    options = parser.parse_args()
    clock = cpu_seconds if options.cpu_time else time.perf_counter
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    # As in corpora of instructions, most rows are short and a few are long.
    lengths = (torch.randn(options.batches * ROWS) * 0.7).exp() * options.longest / 5
    rows = [torch.randint(VOCAB, (int(length),)) for length in lengths.clamp(5, options.longest)]
    loader = DataLoader(rows, ROWS, collate_fn=collate)
    config = transformers.LlamaConfig(
        vocab_size=VOCAB,
        hidden_size=options.width,
        intermediate_size=options.width * 3,
        num_hidden_layers=options.layers,
        num_attention_heads=max(options.width // 64, 1),
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config)
    twin = copy.deepcopy(model)
    ours, theirs = (torch.optim.AdamW(each.parameters(), 1e-4) for each in (model, twin))

    with epl.compile(model, next(iter(loader)), ours, threads=options.threads, cache=False) as trainer:
        epochs = {
            "EPL": lambda: [each["loss"] for each in trainer.train(loader, progress=False)],
            "PyTorch": lambda: pytorch_epoch(twin, theirs, loader),
        }
        seconds, losses = {name: [] for name in epochs}, {name: [] for name in epochs}
        for _ in range(2):
            for name, epoch in epochs.items():
                start = clock()
                losses[name] += epoch()
                seconds[name].append(clock() - start)
        shapes = [each["shapes"]["input_ids"] for each in trainer.history[: len(loader)]]

    padding = 1 - sum(batch["input_ids"].numel() for batch in loader) / sum(rows * length for rows, length in shapes)
    error = max(abs(one / other - 1) for one, other in zip(*losses.values(), strict=True))
    for name, (first, second) in seconds.items():
        print(f"{name:8} first epoch {first:6.1f} s, second {second:6.2f} s")
    print(f"{len(set(shapes))} variants, {padding:.0%} of the tokens are EPL's padding, losses within {error:.0e}")
    print(f"The second epoch is {seconds['PyTorch'][1] / seconds['EPL'][1]:.2f} times as fast as PyTorch's.")
    if error > 1e-3:
        sys.exit("the losses differ from PyTorch's")


if __name__ == "__main__":
    main()
