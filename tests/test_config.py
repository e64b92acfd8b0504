import itertools

import pytest

from dbiased_jax.config import loading
from dbiased_jax.config.sweeps import Recipe
from dbiased_jax.config.variants import VARIANTS
from dbiased_jax.errors import InputError


def test_variants_and_overrides_apply_in_order():
    overrides = ["--config.loss.weighting=if", "--config.train.steps", "7", "--config.data.flip=true"]
    config = loading.load("quickstart:vctree,sgdet,plain", [*overrides, "--config.loss.tail=('near',)"])
    assert (config.model.encoder, config.task, config.loss.method) == ("vctree", "sgdet", "single")
    assert (config.loss.weighting, config.train.steps, config.data.flip) == ("if", 7, True)
    assert config.loss.tail == ("near",)


def is_single(config, weighting="none"):
    decodes_plainly = config.evaluate.balance is None and not config.evaluate.auto_balance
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
    "plain": is_single,
    "no_kl": lambda c: c.loss.method == "dbiased" and c.loss.kl_weight == 0,
    "hard_r": lambda c: teaches(c, "hard"),
    "hard_r_logits": lambda c: teaches(c, "hard_logits"),
    "tail_r": lambda c: teaches(c, "tail"),
    "tde": lambda c: (c.loss.method, c.loss.weighting, c.evaluate.balance) == ("tde", "none", None),
    "cogtree": lambda c: (c.loss.method, c.evaluate.balance) == ("cogtree", None),
    "resampling": lambda c: is_single(c) and c.data.resample,
    "logit_adjustment": lambda c: is_single(c) and c.evaluate.logit_adjustment > 0,
}


@pytest.mark.parametrize("name", ["base", "quickstart", "vrd", "vrd_best", "robot", "vg150", "open_images"])
def test_every_variant_does_what_its_name_says(name):
    assert MEANINGS.keys() == VARIANTS.keys()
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
    config = Recipe("vrd:vctree,plain", ("motifs", "ief"), "").config([])
    assert (config.model.encoder, config.loss.method, config.loss.weighting) == ("motifs", "dbiased", "ief")


@pytest.mark.parametrize(
    ("name", "flag", "message"),
    [
        ("vrd", "--config.train.stepz=5", "no config field 'train.stepz'. Did you mean 'train.steps'"),
        ("vrd", "--config.train.steps=many", "train.steps"),
        ("vrd", "--config.train.steps=0", "train.steps is 0"),
        ("vrd", "--config.loss.kl_weight=nan", "kl_weight is nan"),
        ("vrd", "--config.loss.beta=1", "below 1"),
        ("vrd", "--config.model.encoder=lstm", "Choose from motifs"),
        ("vrd", "--wordkir=run", "wordkir"),
        ("vrd:sg,tde", "--config.seed=0", "motifs, vctree and mlp"),
        ("vrd:cogtree", "--config.seed=0", "cogtree_run"),
        ("vrd:tde", "--config.evaluate.balance=0.5", "take no balance"),
        ("vrd_best", "--config.evaluate.logit_adjustment=0.5", "take no balance"),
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
