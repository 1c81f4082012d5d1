"""How the executable fills rows of a file that are shorter than the example's: as a collator of Transformers would."""

from collections.abc import Mapping

import torch

from ..weights.pretrained import is_transformers_model

_IGNORED_LABEL = -100.0


def padding_of(model: torch.nn.Module, columns: Mapping[str, torch.Tensor]) -> dict[str, object] | None:
    """The attribute `epl.padding`. There is none if earlier tokens could see the padding."""
    rows = {name: column for name, column in columns.items() if column.dim() == 2}
    library = next(filter(is_transformers_model, model.modules()), None)
    config = getattr(library, "config", None)
    says_causal = {module.is_causal for module in model.modules() if isinstance(vars(module).get("is_causal"), bool)}
    is_causal = says_causal == {True} and type(library).__name__.endswith(("ForCausalLM", "LMHeadModel"))
    if "input_ids" not in rows or not ("attention_mask" in rows or is_causal):
        return None
    token = getattr(config, "pad_token_id", None)
    token = float(token) if isinstance(token, int) and 0 <= token < getattr(config, "vocab_size", 0) else 0.0
    padding: dict[str, object] = {name: {"value": token} for name in ("input_ids", "decoder_input_ids") if name in rows}

    def follow(name: str, tokens: str, **entry: object) -> None:
        if name in rows and tokens in rows and rows[name].shape == rows[tokens].shape:
            padding[name] = {"like": tokens, **entry}

    follow("attention_mask", "input_ids", value=0.0, mask=True)
    follow("decoder_attention_mask", "decoder_input_ids", value=0.0, mask=True)
    follow("token_type_ids", "input_ids", value=0.0)
    if "labels" in rows and not rows["labels"].is_floating_point():
        if getattr(config, "is_encoder_decoder", False):
            padding["labels"] = {"value": _IGNORED_LABEL}
        else:
            follow("labels", "input_ids", value=_IGNORED_LABEL)
    return padding
