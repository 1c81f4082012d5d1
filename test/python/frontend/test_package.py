"""The parts of the package that need no model: its import, the config and the bindings."""

import subprocess
import sys

import pytest

import epl
from epl import _core


def test_torch_is_imported_only_when_needed():
    program = "import sys, epl; epl.init({'devices': 2}); assert 'torch' not in sys.modules; epl.export"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_config_values_are_canonical():
    config = epl.Config({"pipeline": {"strategy": "preferforward", "num_micro_batch": 4}, "auto.auto_parallel": False})
    epl.init(config)
    assert epl.Env.get().config.given == {
        "pipeline.strategy": "PreferForward",
        "pipeline.num_micro_batch": "4",
        "auto.auto_parallel": "false",
    }
    epl.init()
    assert epl.Env.get().config["pipeline.strategy"] == "PreferBackward"


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"pipeline.num_microbatch": 2}, "did you mean 'pipeline.num_micro_batch'"),
        ({"pipeline.strategy": "PreferForwards"}, "did you mean 'PreferForward'"),
        ({"devices": "many"}, "many"),
        ("devices=2", "a config is a mapping from keys to values, not a str"),
    ],
)
def test_bad_config(values, words):
    with pytest.raises(epl.ConfigError, match=words):
        epl.Config(values)


def test_a_module_is_built_and_printed():
    module = _core.Module()
    mask = module.type("tensor<3xi1>")
    value = {"value": module.dense(mask, bytes([1, 0, 1]))}
    [constant], _ = module.append(module.body(), "nn.constant", [], [mask], value)
    module.append(module.body(), "nn.not", [constant], [mask], {}, module.location('a "b".py', 3, 7))
    module.verify()
    assert "nn.constant dense<[true, false, true]> : tensor<3xi1>" in module.text()
    assert r'nn.not %0 : tensor<3xi1> loc("a \22b\22.py":3:7)' in module.text()


def test_verification_names_the_place():
    module = _core.Module()
    module.append(module.body(), "nn.tanh", [], [module.type("tensor<f32>")], {}, module.location("net.py", 3, 7))
    with pytest.raises(ValueError, match=r"net\.py:3:7: error: 'nn\.tanh' op requires a single operand"):
        module.verify()


BAD_CALLS = {
    "unknown operation 'nn.magic'": lambda m: m.append(m.body(), "nn.magic", [], [], {}),
    "attribute 'stream' failed to satisfy": lambda m: m.append(m.body(), "nn.key", [], [], {"stream": m.string("a")}),
    "error: expected": lambda m: m.type("tensor<3x>"),
    "no enumeration 'Predicate' has a case 'like'": lambda m: m.enum("Predicate", "like"),
    "needs 12 bytes, not 5": lambda m: m.dense(m.type("tensor<3xf32>"), b"12345"),
    "needs a tensor type with a static shape": lambda m: m.dense(m.type("f32"), b"1234"),
    "key is empty": lambda m: m.dictionary({"": m.f64(1.0)}),
    "belongs to another module": lambda m: m.array([_core.Module().f64(1.0)]),
}


@pytest.mark.parametrize("words", BAD_CALLS)
def test_bad_call(words):
    with pytest.raises(ValueError, match=words):
        BAD_CALLS[words](_core.Module())
