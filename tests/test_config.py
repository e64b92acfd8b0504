import pytest

from dbiased_jax.config import loading
from dbiased_jax.config.variants import VARIANTS
from dbiased_jax.errors import InputError


def test_variants_and_overrides_apply_in_order():
    overrides = ["--config.loss.weighting=if", "--config.train.steps", "7", "--config.data.flip=true"]
    config = loading.load("quickstart:vctree,sgdet,plain", [*overrides, "--config.loss.tail=('near',)"])
    assert (config.model.encoder, config.task, config.loss.method) == ("vctree", "sgdet", "single")
    assert (config.loss.weighting, config.train.steps, config.data.flip) == ("if", 7, True)
    assert config.loss.tail == ("near",)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_sets_its_fields(variant):
    fields = loading.fields(loading.load(f"vg150:{variant}"))
    assert {field: fields[field] for field in VARIANTS[variant]} == VARIANTS[variant]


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
