"""Models whose memory is of one kind."""

import json

import torch
import transformers

import epl
from support import tools


class LanguageLoss(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.net = transformers.GPT2LMHeadModel(config)

    def forward(self, tokens):
        return self.net(input_ids=tokens, labels=tokens).loss


def export_gpt2(folder, layers, width, vocabulary, length, batch):
    """Returns the path of the model, and how many parameters it has."""
    sizes = {"n_layer": layers, "n_embd": width, "n_head": 4, "n_positions": length, "vocab_size": vocabulary}
    model = LanguageLoss(transformers.GPT2Config(**sizes, use_cache=False, bos_token_id=0, eos_token_id=0))
    epl.init()
    tokens = torch.zeros(batch, length, dtype=torch.long)
    epl.export(model, {"tokens": tokens}, torch.optim.Adam(model.parameters()), folder, clip_norm=1.0)
    return folder / "model.mlir", sum(parameter.numel() for parameter in model.parameters())


def report(source, options):
    """The report's stages."""
    local = tools.parallelize(source, source.with_name("parallel.mlir"), options)
    return json.loads(tools.run("epl-translate", local, "--report=json"))["stages"]
