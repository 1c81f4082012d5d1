"""Fine-tunes a pretrained bf16 model on two ranks under ZeRO, fully and with LoRA, beside PyTorch with f32 masters."""

import argparse
import json
import sys
from pathlib import Path

import peft
import torch
import transformers

import epl

TOLERANCE = 2e-2  # Each rounds its activations to bf16 in other places.


def trained(model):
    return [each for each in model.parameters() if each.requires_grad]


def pytorch_losses(model, rate, batches):
    """The model runs as it is, on the rounded values of the masters that the optimizer steps."""
    weights, losses = trained(model.train()), []
    masters = [each.detach().to(torch.float32, copy=True) for each in weights]
    optimizer = torch.optim.AdamW(masters, rate)
    for batch in batches:
        loss = model(**batch).loss
        losses.append(loss.item())
        for master, gradient in zip(masters, torch.autograd.grad(loss, weights), strict=True):
            master.grad = gradient.float()
        optimizer.step()
        for weight, master in zip(weights, masters, strict=True):
            weight.detach().copy_(master)
    return losses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--modes", nargs="+", choices=["full", "lora"], default=["full", "lora"])
    parser.add_argument("--steps", type=int, default=4)
    options = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    lines = (Path(__file__).parents[2] / "examples/chat.jsonl").read_text().splitlines()
    answers = [json.loads(line)["messages"][1]["content"] for line in lines]
    batches = []
    for step in range(options.steps):
        batch = tokenizer(
            [answers[(2 * step + row) % len(answers)] for row in (0, 1)], padding=True, return_tensors="pt"
        )
        batches.append({**batch, "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)})

    worst = 0.0
    for mode in options.modes:
        torch.manual_seed(0)
        model, rate = transformers.AutoModelForCausalLM.from_pretrained(options.model), 1e-4
        if mode == "lora":
            model, rate = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM")), 2e-3
        epl.init({"zero.level": "v2"})
        example = max(batches, key=lambda batch: batch["input_ids"].shape[1])
        with epl.compile(model, example, torch.optim.AdamW(trained(model), rate), devices=2, cache=False) as trainer:
            records = trainer.train(batches * 2, progress=False)
        expected = pytorch_losses(model, rate, batches * 2)
        for batch, record, loss in zip(batches * 2, records, expected, strict=True):
            shapes = f"{tuple(batch['input_ids'].shape)} as {record['shapes']['input_ids']}"
            print(f"{mode} step {record['step']}, {shapes}: EPL {record['loss']:.4f}, PyTorch {loss:.4f}", flush=True)
            worst = max(worst, abs(record["loss"] - loss) / expected[0])
    print(f"Largest difference: {worst:.1e} of the first loss")
    if not worst <= TOLERANCE:
        sys.exit(f"that is more than {TOLERANCE}")


if __name__ == "__main__":
    main()
