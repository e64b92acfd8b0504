import itertools

import pytest

from dbiased_jax.config import loading
from dbiased_jax.config.comparison import from_paper
from dbiased_jax.config.defaults import RECIPE
from dbiased_jax.config.sweeps import RowConfig
from dbiased_jax.config.values import flat
from dbiased_jax.config.variants import promises
from dbiased_jax.core.errors import InputError


def test_variants_and_overrides_apply_in_order():
    overrides = ["--config.loss.weighting=if", "--config.train.steps", "7", "--config.data.flip=true"]
    config = loading.load("quickstart:vctree,sgdet,plain", [*overrides, "--config.loss.tail=('near',)"])
    assert (config.model.encoder, config.task, config.loss.method) == ("vctree", "sgdet", "single")
    assert (config.loss.weighting, config.train.steps, config.data.flip) == ("if", 7, True)
    assert config.loss.tail == ("near",)


def is_single(config, weighting="none"):
    decodes_plainly = config.evaluate.decoding in ("plain", "logit_adjustment")
    return config.loss.method == "single" and decodes_plainly and weighting in (None, config.loss.weighting)


def teaches(config, regularizer):
    loss = config.loss
    return (loss.method, loss.regularizer) == ("dbiased", regularizer) and loss.kl_weight > 0


MEANINGS = {
    **{task: lambda c, task=task: c.task == task for task in ("predcls", "sgcls", "sgdet")},
    **{
        name: lambda c, name=name: c.model.encoder == name
        for name in ("mlp", "motifs", "vctree", "transformer", "sg")
    },
    **{name: lambda c, name=name: c.loss.weighting == name for name in ("if", "isf", "ief")},
    "classic": lambda c: c.optimizer.name == "adamw" and c.evaluate.balance is None,
    "single": lambda c: is_single(c, None),
    "dbiased": lambda c: c.loss.method == "dbiased",
    "plain": is_single,
    "no_kl": lambda c: c.loss.method == "dbiased" and c.loss.kl_weight == 0,
    "hard_r": lambda c: teaches(c, "hard"),
    "hard_r_logits": lambda c: teaches(c, "hard_logits"),
    "tail_r": lambda c: teaches(c, "tail"),
    "tde": lambda c: (c.loss.method, c.loss.weighting, c.evaluate.balance) == ("tde", "none", None),
    "cogtree": lambda c: (c.loss.method, c.evaluate.balance) == ("cogtree", None),
    "resampling": lambda c: is_single(c) and c.data.resample,
    "logit_adjustment": lambda c: is_single(c) and c.evaluate.decoding == "logit_adjustment",
}


@pytest.mark.parametrize("name", ["base", "quickstart", "vrd", "vrd_best", "robot", "vg150", "open_images"])
def test_every_variant_does_what_its_name_says(name):
    assert MEANINGS.keys() == promises().keys()
    for variant, holds in MEANINGS.items():
        assert holds(loading.load(f"{name}:{variant}", ["--config.loss.cogtree_run=plain"])), variant


def test_any_two_variants_both_hold_or_are_refused():
    refused = set()
    for pair in itertools.permutations(MEANINGS, 2):
        try:
            config = loading.load(f"vrd_best:{','.join(pair)}", ["--config.loss.cogtree_run=plain"])
        except InputError:
            refused.add(pair)
        else:
            assert all(MEANINGS[name](config) for name in pair), pair
    assert {("plain", "ief"), ("single", "no_kl"), ("motifs", "vctree")} <= refused
    assert not {("vctree", "classic"), ("isf", "cogtree"), ("if", "single")} & refused


def test_a_sweeps_row_wins_over_the_variants_of_its_base():
    config = RowConfig("vrd:vctree,plain", ("motifs", "ief"), "").config([])
    assert (config.model.encoder, config.loss.method, config.loss.weighting) == ("motifs", "dbiased", "ief")


@pytest.mark.parametrize(
    ("name", "flag", "message"),
    [
        ("vrd", "--config.train.stepz=5", "no config field 'train.stepz'. Did you mean 'train.steps'"),
        ("vrd", "--config.train.steps=many", "train.steps"),
        ("vrd", "--config.train.steps=0", "train.steps is 0"),
        ("vrd", "--config.loss.kl_weight=nan", "kl_weight is nan"),
        ("vrd", "--config.loss.beta=1", "beta is 1.0.*< 1"),
        ("vrd", "--config.model.encoder=lstm", "no encoder 'lstm'. Choose from mlp, motifs"),
        ("vrd", "--wordkir=run", "wordkir"),
        ("vrd:sg,tde", "--config.seed=0", "motifs, vctree or mlp"),
        ("vrd", "--config.loss.method=dbaised", "no method 'dbaised'"),
        ("base", "--config.model.pair_network=gate", "no pair network 'gate'"),
        ("vrd", "--config.loss.weighting=sqrt", "Choose from none, if"),
        ("vrd", "--config.data.flip_swaps=('left','right')", "flip_swaps"),
        ("vrd", "--config.train.warm_start=gs://bucket/run", "Mount the bucket"),
        ("vrd:tde", "--config.evaluate.balance=0.5", "takes no balance"),
        ("vrd_best", "--config.evaluate.logit_adjustment=0.5", "both a balance and"),
        ("vrd:motif", "--config.seed=0", "unknown variant 'motif'"),
        ("vdr", "--config.seed=0", "no config 'vdr'"),
    ],
)
def test_a_wrong_config_is_refused(name, flag, message):
    with pytest.raises(InputError, match=message):
        loading.load(name, [flag])


def test_a_users_file_needs_only_its_changes_and_is_checked_for_misspellings(tmp_path):
    path, text = (
        tmp_path / "mine.py",
        "from ml_collections import ConfigDict\nget_config = lambda: ConfigDict(%r)",
    )
    path.write_text(text % {"loss": {"kl_weight": 2}})
    config = loading.load(f"{path}:sg")
    assert (config.loss.kl_weight, config.model.encoder, config.task) == (2, "sg", "predcls")
    path.write_text(text % {"loss": {"kl_wieght": 2}})
    with pytest.raises(InputError, match=r"mine\.py.*Did you mean 'loss.kl_weight'"):
        loading.load(str(path))


def test_a_new_default_moves_neither_the_papers_configs_nor_the_classic_ones(monkeypatch):
    names = ("vg150", "open_images:vctree", "vrd", "base:classic")
    before = [flat(loading.load(name)) for name in names]
    for field, value in {
        "optimizer.sam_radius": 0.5,
        "data.background_share": 0.1,
        "model.layout_noise": 1,
    }.items():
        monkeypatch.setitem(RECIPE, field, value)
    assert loading.load("base").data.background_share == 0.1
    assert [flat(loading.load(name)) for name in names] == before


@pytest.mark.parametrize(
    ("name", "flags", "decoding"),
    [
        ("base", [], "best_balance"),
        ("base:tde", [], "plain"),
        ("vrd_best", [], "balance"),
        ("vrd_best", ["--config.evaluate.decoding=plain"], "plain"),
        ("vrd:plain", ["--config.evaluate.balance=0.3"], "balance"),
        ("vrd", ["--config.evaluate.logit_adjustment=1"], "logit_adjustment"),
    ],
)
def test_one_field_decides_decoding(name, flags, decoding):
    assert loading.load(name, flags).evaluate.decoding == decoding


def test_one_line_says_how_a_run_differs_from_the_paper():
    assert from_paper(loading.load("vg150")).startswith("This is the paper's method")
    assert "method in loss.weighting=isf, loss.kl_weight=0.0;" in from_paper(loading.load("vg150:isf,no_kl"))
    line = from_paper(loading.load("vrd_best:mlp"))
    assert "optimizer.name=muon" in line and "evaluate.decoding=balance" in line and "\n" not in line
