"""The paper's configs, at full size."""

import jax
import numpy as np
import pytest

from benchmarks import workloads
from dbiased_jax.config import loading
from dbiased_jax.core.graphs import TASKS
from dbiased_jax.runtime.replication import replicate
from dbiased_jax.training.loop import Clock
from dbiased_jax.training.step import make_initializer, make_train_step

TABLE_I = [
    *(
        f"{encoder}{method}"
        for encoder in ("motifs", "vctree")
        for method in ("", ",plain", ",tde", ",cogtree")
    ),
    *("sg", "sg,plain", "sg,cogtree", "transformer", "transformer,plain"),
]
TABLE_III = ["if", "isf", "single,if", "single,isf", "single,ief"]
TABLE_IV = ["no_kl", "hard_r", "hard_r_logits", "tail_r"]
ROWS = [
    *(f"vg150:{variants},{task}" for variants in (*TABLE_I, *TABLE_III, *TABLE_IV) for task in TASKS),
    *(f"open_images:{variants}" for variants in ("motifs", "plain", "tde", "vctree,plain")),
]
# Between them these have every encoder, task and method. `pytest -m slow` runs the other rows.
QUICK_ROWS = ["vg150:motifs,cogtree,predcls"]


def set_up(name):
    config, random = loading.load(name), np.random.default_rng(0)
    vocabulary = workloads.vocabulary_for(config, *((601, 30) if name.startswith("open") else (150, 50)))
    examples = [
        workloads.random_example(n, vocabulary, random, config.task, union_given=False) for n in (5, 3)
    ]
    return workloads.run_for(config, vocabulary, examples[0]), examples


def count(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def parameters(name):
    return jax.eval_shape(make_initializer(set_up(name)[0]), 0).variables["params"]


@pytest.mark.parametrize(
    ("encoder", "published", "extra"),
    [
        ("motifs", 66_437_085, 0),
        ("vctree", 57_695_344, 0),
        ("transformer", 29_932_304, 0),
        ("sg", 167_959_102, 51),  # Our head has a bias.
    ],
)
def test_parameter_counts_are_the_references(encoder, published, extra):
    params = parameters(f"vg150:{encoder},sgcls,plain")
    shared_frequency_row = 51
    assert count(params) - count(params["union"]) == published + shared_frequency_row + extra


def test_the_dual_biased_head_adds_one_classifier_and_one_frequency_table():
    added = count(parameters("vg150")) - count(parameters("vg150:plain"))
    assert added == 208_947 + (151**2 + 1) * 51


def test_vg150_weights_are_the_papers():
    run, _ = set_up("vg150")
    weights = {name: run.class_weights[id_] for name, id_ in run.vocabulary.predicate_ids.items()}
    found = [weights[name] for name in ("on", "riding", "says", "flying in")]
    np.testing.assert_allclose(found, [0.00545, 0.0343, 3.06, 33.6], rtol=3e-3)
    assert run.is_tail.sum() == 22


@pytest.mark.parametrize(
    "name", [n if n in QUICK_ROWS else pytest.param(n, marks=pytest.mark.slow) for n in ROWS]
)
def test_one_step_is_finite_and_moves_the_head(name):
    run, examples = set_up(name)
    devices = jax.devices()[:1]
    state = replicate(make_initializer(run)(0), devices)
    before = np.array(state.variables["params"]["head_0"]["reweighted"]["kernel"])
    batch, clock = workloads.training_batch(run, examples), Clock(0, 0, run.config.train.steps)
    state, scalars = make_train_step(run, devices)(state, batch, clock)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((scalars, state.variables)))
    assert scalars["loss/total"] > 0
    assert (state.variables["params"]["head_0"]["reweighted"]["kernel"] != before).any()
