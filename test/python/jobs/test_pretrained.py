"""Models on the meta device, started from Hugging Face folders or from their own initialisers."""

import json
import shutil
from pathlib import Path

import accelerate
import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import epl
from epl.weights import saving
from jobs.tagger import errors, finish
from support import tools

SIZE = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
DIVIDED = "devices=4 split.device_count=2 zero.level=v2"
TOKENS = torch.randint(1, 50, (4, 8), generator=torch.Generator().manual_seed(0))
BATCH = {"input_ids": TOKENS, "labels": TOKENS.clone()}


def llama(**changes):
    options = {"initializer_range": 0.3, "tie_word_embeddings": True, "pad_token_id": 3, "use_cache": False}
    return hf.LlamaForCausalLM(hf.LlamaConfig(**SIZE | options | changes))


def on_meta(make, *arguments, **options):
    with torch.device("meta"):
        return make(*arguments, **options)


def export(model, folder=".", batch=BATCH, **options):
    """The rate is 0, so that a step saves the starting values."""
    epl.init()
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], 0.0)
    epl.export(model, batch, optimizer, folder, **options)
    save_file(batch, Path(folder, "data"))


def build(model, layout, folder=".", **options):
    export(model, folder, **options)
    return tools.build(Path(folder, "model.mlir"), Path(folder, "model").absolute(), layout)


def start(executable, *flags, status=0):
    words = [executable, "train", "--data", executable.with_name("data"), "--steps", "1", "--log", "log"]
    return finish([*words, "--save", "saved", *flags], status)


def assert_started_as(model, batch=BATCH):
    saved = load_file("saved")
    for name, tensor in model.state_dict().items():
        assert torch.equal(saved[name], tensor.to(saved[name].dtype)), name
    assert tools.read_log("log", "step")[-1]["loss"] == pytest.approx(model(**batch).loss.item(), rel=1e-5)


@pytest.fixture(scope="module")
def hollow(tmp_path_factory):
    return build(on_meta(llama), DIVIDED, tmp_path_factory.mktemp("hollow"))


@pytest.fixture
def shards():
    torch.manual_seed(0)
    llama().bfloat16().save_pretrained("hf", max_shard_size="2KB")
    return sorted(Path("hf").glob("*.safetensors"))


def test_a_folder_its_index_and_its_shards_start_a_divided_model(hollow, shards):
    model = hf.AutoModelForCausalLM.from_pretrained("hf", dtype=torch.float32)
    for words in (["hf"], ["hf/model.safetensors.index.json"], shards):
        start(hollow, "--weights", *words)
        assert_started_as(model)


def test_renames_and_ignored_tensors_cover_every_shard(hollow, shards):
    model, index = hf.AutoModelForCausalLM.from_pretrained("hf", dtype=torch.float32), {}
    for shard in shards:
        tensors = {f"old.{name}": each for name, each in load_file(shard).items()}
        save_file(tensors | ({"spare": torch.ones(1)} if shard == shards[-1] else {}), shard)
        index |= dict.fromkeys(tensors, shard.name)
    Path("hf/model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    for words in (["hf"], shards):
        assert "does not use: 'spare'" in start(hollow, "--weights", *words, "--rename-weights", "old.=")
        assert_started_as(model)


def test_a_bad_folder_is_named_by_the_executable_and_by_the_export(hollow, shards):
    def assert_refused(*parts):
        [error] = errors(start(hollow, "--weights", "hf", status=1))
        with pytest.raises(epl.ExportError) as raised:
            export(on_meta(llama), weights="hf")
        assert all(part in error and part in str(raised.value) for part in parts), (error, raised.value)

    shards[-1].write_bytes(shards[-1].read_bytes()[:-1])
    assert_refused(shards[-1].name)
    shutil.copy(shards[0], shards[-1])
    assert_refused(f"{shards[-1].name}' lacks")
    shards[-1].unlink()
    assert_refused(f"{shards[-1].name}' is missing")
    Path("hf/model.safetensors.index.json").write_text("{}")
    assert_refused("is not the index of a checkpoint")
    shutil.rmtree("hf")
    llama(vocab_size=51).save_pretrained("hf")
    assert_refused("embed_tokens.weight", "[51, 16]", "[50, 16]")
    llama(num_hidden_layers=0).save_pretrained("hf")
    assert_refused("lacks 'model.layers.0.")
    Path("hf/model.safetensors").rename("hf/pytorch_model.bin")
    assert_refused("save it again with save_pretrained")
    assert not Path("saved").exists()


def test_initialisers_give_pytorchs_distributions_under_any_layout(hollow):
    start(hollow)
    divided, model = load_file("saved"), llama()
    assert not divided["model.embed_tokens.weight"][3].any()
    for name, tensor in model.state_dict().items():
        assert divided[name].norm() == pytest.approx(tensor.norm(), rel=0.25), name
    model.load_state_dict(divided)
    start(tools.build(hollow.with_name("model.mlir"), hollow.with_name("single")))
    assert_started_as(model)


def test_experts_are_merged_as_transformers_does():
    options = {"num_key_value_heads": 2, "num_local_experts": 4, "initializer_range": 0.3, "use_cache": False}
    config = hf.MixtralConfig(**SIZE, **options, experts_implementation="batched_mm")
    model = hf.MixtralForCausalLM(config)
    model.save_pretrained("hf")
    assert any(".w1." in name for name in load_file("hf/model.safetensors"))
    start(build(on_meta(hf.MixtralForCausalLM, config), "devices=2 zero.level=v2"), "--weights", "hf")
    assert_started_as(model)


def test_old_names_a_new_head_and_real_buffers():
    config = hf.BertConfig(**SIZE, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, num_labels=3)
    hf.BertModel(config).save_pretrained("hf")
    tensors = load_file("hf/model.safetensors")
    old = {name.replace("LayerNorm.weight", "LayerNorm.gamma"): each + 0.1 for name, each in tensors.items()}
    save_file(old, "hf/model.safetensors", {"format": "pt"})
    with accelerate.init_empty_weights():
        model = hf.BertForSequenceClassification(config)
    batch = {"input_ids": TOKENS, "labels": TOKENS[:, 0] % 3}
    said = start(build(model, "devices=1", batch=batch, weights="hf"), "--weights", "hf", "weights.safetensors")
    assert "newly initialised, as 'hf' lacks them: 'classifier.weight'" in said
    model = hf.BertForSequenceClassification.from_pretrained("hf")
    model.classifier.weight.data = load_file("saved")["classifier.weight"]
    assert_started_as(model, batch)


def test_an_adapter_on_a_meta_model_starts_as_no_change(shards):
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"])
    model = peft.get_peft_model(on_meta(llama), config)
    start(build(model, "devices=1", weights="hf"), "--weights", "hf", "weights.safetensors")
    base = hf.AutoModelForCausalLM.from_pretrained("hf", dtype=torch.float32)
    assert tools.read_log("log", "step")[0]["loss"] == pytest.approx(base(**BATCH).loss.item(), rel=1e-5)
    saving.save_pretrained(model, Path("saved"), "adapter")
    loaded, saved = peft.PeftModel.from_pretrained(base, "adapter").state_dict(), load_file("saved")
    assert all(torch.equal(loaded[name], saved[name]) for name in saved if "lora_" in name)
    assert all(saved[name].any() for name in saved if "lora_A" in name)


def test_a_meta_model_is_saved_in_its_own_types():
    model = llama()
    save_file({name: each.detach() for name, each in model.named_parameters()}, "saved")
    saving.save_pretrained(on_meta(llama).bfloat16(), Path("saved"), "out", max_shard_size="2KB")
    loaded = hf.AutoModelForCausalLM.from_pretrained("out")
    torch.testing.assert_close(loaded.state_dict(), model.bfloat16().state_dict(), rtol=0, atol=0)
    with pytest.raises(epl.Error, match="it is a file, not a folder"):
        saving.save_pretrained(model, Path("saved"), "saved")


class Scaled(torch.nn.Linear):
    def __init__(self):
        super().__init__(8, 1)
        self.scale = torch.nn.Parameter(torch.ones(1))
        torch.nn.init.zeros_(self.bias)

    def forward(self, x):
        return (super().forward(x) * self.scale).mean()


def test_what_only_a_constructor_sets_is_never_guessed():
    with pytest.warns(UserWarning, match="'bias', 'scale' on the meta device cannot start"):
        executable = build(on_meta(Scaled), "devices=1", batch={"x": TOKENS.float()})
    assert "no initialiser for 'bias'" in start(executable, status=1)
