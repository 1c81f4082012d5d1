"""What scopes cannot mean is an error that says what would work."""

import pytest
from small_jobs import export
from stages import Chain, built, dense, layout
from torch import nn

import epl

HERE = r"\S*test_scope_errors\.py:\d+"

BAD_CALLS = {
    "split needs a positive whole device_count, not 0": lambda: epl.split(0),
    "replicate needs a positive whole device_count, not 1.5": lambda: epl.replicate(1.5),
    "name is a non-empty string or None, not 3": lambda: epl.split(2, 3),
    r"expected epl.replicate\(n\) or epl.split\(n\), not a function": lambda: epl.set_default_strategy(epl.split),
    "a module or a list of modules, not a Parameter": lambda: epl.annotate(dense().weight, epl.split(2)),
    "an empty ModuleList; check the bounds": lambda: epl.annotate(nn.ModuleList([dense()])[1:], epl.split(2)),
}


@pytest.mark.parametrize("words", BAD_CALLS)
def test_bad_call(words):
    with pytest.raises(epl.ScopeError, match=words):
        BAD_CALLS[words]()


def test_nested_scopes():
    words = rf"split\(2\) of {HERE} is nested in replicate\(1\) of {HERE}.*close the outer scope first, or set cluster"
    with pytest.raises(epl.ScopeError, match=words), epl.replicate(1):
        built(epl.split(2))


def test_a_module_of_one_scope_called_in_another(tmp_path):
    def function(net, x):
        with epl.replicate(1):
            return net(x)

    with pytest.raises(epl.ExportError, match=r"'net.0', which belongs to split\(2\) .* is nested in replicate\(1\)"):
        export(Chain(built(epl.split(2)), function=function), tmp_path)
    assert not nn.modules.module._global_forward_hooks and not nn.modules.module._global_forward_pre_hooks


def test_a_return_to_an_earlier_scope(tmp_path):
    epl.set_default_strategy(epl.replicate(1))
    words = (
        rf"stages\.py:\d+:\d+: 'net.2' returns to the default strategy replicate\(1\) of {HERE}, which began with "
        rf"'net.0', after 'net.1' ran in split\(2\) of {HERE}.*epl.annotate.*colocate_split_and_replicate"
    )
    with pytest.raises(epl.ExportError, match=words):
        export(Chain(dense(), built(epl.split(2)), dense()), tmp_path)
    assert not list(tmp_path.iterdir())


def test_default_modules_after_an_annotated_one_join_it(tmp_path):
    epl.set_default_strategy(epl.replicate(1))
    model = Chain(dense(), dense(), dense())
    epl.annotate(model.net[1], epl.replicate(2))
    assert layout(model, tmp_path) == ["replicate(1) 0", "replicate(2) 1 2"]


def test_a_module_called_again_after_a_later_stage(tmp_path):
    first = built(epl.replicate(1))
    with pytest.raises(epl.ExportError, match=r"'net.0' returns to replicate\(1\).*may share a Parameter"):
        export(Chain(first, built(epl.split(2)), first), tmp_path)


def test_one_name_for_different_scopes(tmp_path):
    with pytest.raises(epl.ExportError, match=rf"split\(2, name='a'\) of {HERE} and split\(3, name='a'\).*one name"):
        export(Chain(built(epl.split(2, "a")), built(epl.split(3, "a"))), tmp_path)


def test_modes_that_disagree_on_the_order(tmp_path):
    def function(net, x):
        return net(x) if net.training else net[0](net[1](x))

    with pytest.raises(epl.ExportError, match=r"split\(2\) .* before split\(3\) .* in training, but after it in eval"):
        export(Chain(built(epl.split(2)), built(epl.split(3)), function=function), tmp_path)


def test_a_scope_that_never_runs(tmp_path):
    model = Chain(built(epl.replicate(2)), built(epl.split(2)), function=lambda net, x: net[0](x))
    with pytest.warns(UserWarning, match=rf"split\(2\) of {HERE} runs nothing of its own"):
        assert layout(model, tmp_path) == ["replicate(2) 0"]
