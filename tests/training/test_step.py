import functools
import json
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from dbiased_jax import DualLogits
from dbiased_jax.batching.packing import Shape, pack
from dbiased_jax.batching.pair_sampling import Sampler
from dbiased_jax.core.reductions import DEVICE_AXIS
from dbiased_jax.models.encoders.base import ENCODERS
from dbiased_jax.models.scene_graph_model import Relations
from dbiased_jax.runtime.replication import replicate
from dbiased_jax.training import planning
from dbiased_jax.training.loop import Clock
from dbiased_jax.training.objective import loss_terms
from dbiased_jax.training.optimizer import Plateau, learning_rate, make_optimizer, sharpness_aware
from dbiased_jax.training.planning import plan_run
from dbiased_jax.training.step import make_initializer, make_train_step
from dbiased_jax.training.training_batches import Feed
from tests.builders import batch_of, config_of, read_examples

pytestmark = pytest.mark.usefixtures("quick_compilation")

TREE = json.dumps(
    [
        ["on", ["riding", "standing on"]],
        ["under", ["carrying", "hiding under"]],
        ["near", "chasing"],
        *("talking to", "in", "held by", "playing in"),
    ]
)


def set_up(name, scenes, **fields):
    fields |= {
        "model__dropout": 0,
        "model__frequency_bias": True,
        "data__boxes_only": False,
        "loss__cogtree": TREE,
    }
    # Adam would turn rounding noise in a zero gradient into a full step.
    run = plan_run(config_of(name, optimizer__name="sgd", optimizer__learning_rate=1, **fields), scenes)
    sampler = Sampler(run.inputs, 1024, 256)
    samples = [
        sampler.draw(example, np.random.default_rng(0)) for example in read_examples(scenes, "train", 5)
    ]
    return run, jax.device_get(make_initializer(run)(0)), samples


def one_step(run, state, shares, shape):
    devices = jax.devices()[: len(shares)]
    batch = pack(shares, shape, run.inputs, train=True)
    return jax.device_get(make_train_step(run, devices)(replicate(state, devices), batch, Clock(0, 100, 600)))


@pytest.mark.parametrize(
    ("variants", "radius"),
    [
        ("motifs,sgdet", 0),
        ("mlp", 0.25),
        *(pytest.param(name, 0, marks=pytest.mark.slow) for name in ("vctree,tde", "sg,sgcls,cogtree")),
    ],
)
def test_the_update_is_the_same_on_any_devices_and_with_any_padding(scenes, variants, radius):
    run, state, samples = set_up(f"quickstart:{variants}", scenes, optimizer__sam_radius=radius)
    expected = one_step(run, state, [samples], Shape(5, 64, 512, 6, 8))
    moved = jax.tree.map(lambda a, b: np.abs(a - b).max(), expected[0].variables, state.variables)
    assert np.median(jax.tree.leaves(moved)) > 1e-3
    for shares, shape in [
        ([samples[:3], samples[3:]], Shape(3, 40, 384, 8, 8)),
        ([samples[:2], samples[2:4], [], samples[4:]], Shape(4, 72, 320, 6, 11)),
    ]:
        found = one_step(run, state, shares, shape)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), found, expected)


@pytest.mark.slow
def test_an_accelerators_shared_loop_gives_the_same_update(scenes, monkeypatch):
    run, state, samples = set_up("quickstart:motifs,sgdet", scenes)
    expected = one_step(run, state, [samples], Shape(5, 64, 512, 6, 8))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    found = one_step(run, state, [samples], Shape(5, 64, 512, 6, 8))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), found, expected)


@pytest.mark.slow
def test_no_seed_starts_vctree_with_a_saturated_link_scorer(scenes):
    run, _, samples = set_up("quickstart:vctree", scenes)
    batch, initialize = batch_of(samples, Shape(5, 64, 512, 6, 8), run.inputs), make_initializer(run)
    links = jax.jit(lambda variables: run.model().apply(variables, batch)[0].context.structure[1])
    real = np.ix_(*[batch.objects.mask] * 2)
    for seed in range(8):
        variables = initialize(seed).variables
        gates = links(variables)[real] / np.median(variables["params"]["encoder"]["links"]["class_prior"])
        assert np.median(gates) < 0.8


def test_a_batch_without_objects_or_pairs_is_harmless(scenes):
    run, state, samples = set_up("quickstart:vctree,sgdet", scenes)
    lone = samples[0]._replace(chosen_pairs=np.zeros((0, 2), int), predicates=None)
    for share in ([], [lone]):
        after, scalars = one_step(run, state, [share], Shape(1, 16, 64, 6, 8))
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((after, scalars)))
        assert scalars["loss/reweighted"] == scalars["loss/kl"] == 0


@pytest.mark.parametrize("encoder", ENCODERS)
def test_the_step_lowers_for_accelerators_without_host_callbacks(scenes, monkeypatch, encoder):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    if encoder == "mlp":
        config = config_of("base:mlp,sgdet", optimizer__sam_radius=0.25)
    else:
        config = config_of(f"quickstart:{encoder},sgdet")
    run = plan_run(config, scenes)
    state, batch = (
        jax.eval_shape(make_initializer(run), 0),
        pack([[]] * 2, Shape(2, 16, 64, 6, 8), run.inputs, True),
    )
    traced = jax.jit(make_train_step(run, jax.devices()[:2])).trace(state, batch, Clock(0, 0, 1))
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "all_reduce" in text
        assert not any(word in text for word in ("callback", "stablehlo.send", "stablehlo.recv", "infeed"))


def test_sgd_clips_then_decays_all_but_biases_then_adds_momentum():
    optimizer = make_optimizer(config_of("vg150").optimizer)
    params = {"kernel": np.float32([100]), "reweighted_bias": np.float32([100])}
    gradients = {"kernel": np.float32([6]), "reweighted_bias": np.float32([8])}
    first, state = optimizer.update(gradients, optimizer.init(params), params)
    second, _ = optimizer.update(gradients, state, params)
    np.testing.assert_allclose(jax.tree.leaves(first), [[3 + 0.01], [4]], rtol=1e-6)
    np.testing.assert_allclose(
        jax.tree.leaves(second), jax.tree.leaves(optax.tree.scale(1.9, first)), rtol=1e-6
    )


def test_muon_evens_out_a_hidden_layers_step_and_leaves_the_rest_to_adam():
    random = np.random.default_rng(0)
    left, right = (np.linalg.qr(random.normal(size=(rows, 32)))[0] for rows in (64, 32))
    gradient = np.float32(left * np.geomspace(1, 0.05, 32) @ right.T)
    gradients = {name: {"kernel": gradient} for name in ("expand", "reweighted")}
    optimizer = make_optimizer(config_of("base", optimizer__weight_decay=0).optimizer)
    steps, _ = optimizer.update(gradients, optimizer.init(gradients), gradients)
    # The same singular vectors, with all values near 0.2 * sqrt(64).
    np.testing.assert_allclose(left.T @ steps["expand"]["kernel"] @ right / 1.6, np.eye(32), atol=0.35)
    np.testing.assert_allclose(steps["reweighted"]["kernel"], np.sign(gradient), atol=0.01)


def test_weight_decay_follows_the_steps_of_an_epoch_and_not_those_of_the_run(scenes, monkeypatch):
    def decay(**fields):
        return plan_run(config_of("base", **fields), scenes).config.optimizer.weight_decay

    monkeypatch.setattr(planning, "_DECAY_EPOCH_STEPS", 5)
    assert decay(train__batch_size=2, train__steps=20_000) == decay(train__batch_size=2)
    assert decay(train__batch_size=2) == pytest.approx(2 * decay(train__batch_size=1))
    assert decay(train__batch_size=1000) == 0.3


@pytest.mark.parametrize(
    ("name", "boxes_only", "expected"),
    [
        ("base", False, ("transformer", 0, 200)),
        ("base", True, ("mlp", 0.25, 600)),
        ("base:sgcls", False, ("mlp", 0, 200)),
        ("base:tde", False, ("mlp", 0, 200)),
        ("base:classic", True, ("motifs", 0, 600)),
    ],
)
def test_the_recipe_follows_whether_the_model_reads_features(scenes, name, boxes_only, expected):
    config = plan_run(config_of(name, data__boxes_only=boxes_only), scenes).config
    assert (config.model.encoder, config.optimizer.sam_radius, config.train.steps) == expected


def test_sam_takes_the_gradient_uphill_and_the_loss_where_it_stands():
    def differentiate(params):
        return {name: 2 * value for name, value in params.items()}, sum(x**2 for x in params.values())

    gradients, loss = sharpness_aware(differentiate, {"x": np.float32(3), "y": np.float32(4)}, 0.5)
    assert (gradients["x"], gradients["y"], loss) == pytest.approx((6.6, 8.8, 25))
    assert sharpness_aware(differentiate, {"x": np.float32(0)}, 0.5) == ({"x": 0}, 0)


def test_with_thinned_background_the_loss_is_least_at_the_odds_of_all_pairs(scenes):
    run = plan_run(config_of("base:no_kl"), scenes)
    classes = len(run.class_weights)
    # A quarter of 8 unrelated pairs, and one pair of each predicate.
    labels = np.array([0, *range(classes)])
    batch = SimpleNamespace(pairs=SimpleNamespace(labels=labels, mask=labels >= 0), objects=None)
    scene = SimpleNamespace(context=SimpleNamespace(logits=None, losses=None))

    def loss(logits):
        rows = DualLogits(*(jnp.tile(row, (len(labels), 1)) for row in logits))
        return loss_terms([run.method], scene, Relations(rows, None, ()), batch)["total"]

    counts = np.array([8, *[1] * (classes - 1)])
    logits = np.log([[counts * run.class_weights, counts]])
    np.testing.assert_allclose(jax.vmap(jax.grad(loss), axis_name=DEVICE_AXIS)(logits), 0, atol=1e-6)


def test_noise_and_dropout_reach_the_pairs_in_training_only(scenes):
    def logits(train, **fields):
        run, state, samples = set_up("quickstart:mlp", scenes, **fields)
        batch = batch_of(samples, Shape(5, 64, 512, 6, 8), run.inputs)
        apply = functools.partial(run.model().apply, train=train, rngs={"dropout": jax.random.key(0)})
        return jax.jit(apply)(state.variables, batch)[1].logits.reweighted

    plain = logits(True)
    for fields in ({"model__layout_noise": 0.2}, {"model__pair_dropout": 0.2}):
        assert np.abs(logits(True, **fields) - plain).max() > 0.01
    np.testing.assert_allclose(
        logits(False, model__layout_noise=0.2, model__pair_dropout=0.2), plain, atol=1e-5
    )


def test_runs_that_differ_in_seed_and_loss_weights_compile_the_same_step(scenes):
    def lowered(variants, **fields):
        run = plan_run(config_of(f"base:{variants}", data__shapes=2, **fields), scenes)
        shape = Feed(run, scenes).plan(1).shapes[0]
        arguments = (
            jax.eval_shape(make_initializer(run), 0),
            pack([[]], shape, run.inputs, True),
            Clock(0, 0, 1),
        )
        return str(jax.make_jaxpr(make_train_step(run, jax.devices()[:1]))(*arguments).jaxpr)

    assert lowered("if", seed=1, loss__kl_weight=2) == lowered("ief") != lowered("hard_r")


def test_learning_rates():
    paper, cosine = config_of("vg150").optimizer, config_of("base", optimizer__warmup_steps=0).optimizer
    rates = [learning_rate(paper, step, 50_000) for step in (0, 250, 500, 49_999)]
    np.testing.assert_allclose(rates, [0.001, 0.0055, 0.01, 0.01], rtol=1e-5)
    shares = [learning_rate(cosine, step, 100) / cosine.learning_rate for step in (0, 50, 100)]
    np.testing.assert_allclose(shares, [1, 0.5, 0], atol=1e-6)


def test_two_validations_without_gain_cut_the_rate_and_the_third_cut_stops():
    plateau, decays = Plateau(), []
    for figure in [60, 60.05, 61, 61.05, 61.09, 50, 62, 62, 62, 62, 62]:
        assert not plateau.exhausted
        plateau.observe(figure)
        decays.append(plateau.decays)
    assert decays == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3]
    assert plateau.exhausted
    assert plateau.factor == pytest.approx(0.001)
