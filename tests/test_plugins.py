"""A user's own file adds a network, a method or a format."""

import dataclasses
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dbiased_jax import InputError, Predictor, load_plugin
from dbiased_jax.batching.packing import Shape, lay_out, pack, to_batch
from dbiased_jax.batching.pair_sampling import Sampler
from dbiased_jax.inference.scoring import score_images
from dbiased_jax.methods.base import METHODS
from dbiased_jax.methods.dual_biased import DualBiased
from dbiased_jax.models.pair_networks.base import PAIR_NETWORKS
from dbiased_jax.models.pair_networks.gated import GatedPairs
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import initial_variables, load_variables
from dbiased_jax.training.loop import Loop, Schedule, TrainState
from dbiased_jax.training.objective import loss_terms
from dbiased_jax.training.planning import plan_run
from tests.builders import command, config_of, flags_of, read_examples, train
from tests.conftest import forget_plugins

pytestmark = pytest.mark.usefixtures("quick_compilation", "own_registries")

PLUGIN = Path(__file__).parents[1] / "examples/plugin.py"
SHAPE = Shape(5, 64, 512, 6, 8)


def test_a_run_names_its_plug_in_and_never_runs_it_unasked(scenes, tmp_path, capsys):
    flags = flags_of(train__steps=4, train__validate_every=4, loss__entropy_weight=0.3)
    assert command("train", "--config", PLUGIN, "--data", scenes.folder, "--workdir", tmp_path, *flags) == 0
    run = Run.open(tmp_path)
    assert (run.method.entropy_weight, run.method.kl_weight) == (0.3, 0.5)
    assert load_variables(tmp_path, run)["params"]["head_0"].keys() == {"reweighted", "unweighted"}

    forget_plugins()
    (tmp_path / "plugin.py").write_text("raise SystemExit('this must never run')")
    for line in ("evaluate", "train", f"export --out {tmp_path}/model"):
        assert command(*line.split(), "--workdir", tmp_path) == 1
        assert "needs the encoder 'pooled', from the plug-in 'plugin.py'" in capsys.readouterr().err
    with pytest.raises(InputError, match="load_plugin"):
        Predictor(tmp_path)
    assert command("report", tmp_path, "--out", tmp_path / "report") == 0
    load_plugin(PLUGIN)
    assert Predictor(tmp_path).run.config.model.encoder == "pooled"


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("base", "pass", "loss.mine is a setting of the method mine, which this run does not use"),
        ("base:mine", "kl_weight = 0.0", "assigns to the inherited setting loss.kl_weight"),
        (
            "base:mine",
            "def loss(s, r, p): return super().loss(r, p) | {'kl': 1.0}",
            "already has a term 'kl'",
        ),
        ("base:mine", "def loss(s, r, p): return {'each': p.mask * 1.0}", "'each' must be one number"),
    ],
)
def test_slips_that_would_train_something_else_are_refused(scenes, tmp_path, capsys, name, body, message):
    (tmp_path / "mine.py").write_text(
        "from dbiased_jax.methods.dual_biased import METHODS, DualBiased\n"
        f"@METHODS.register('mine')\nclass Mine(DualBiased):\n    mine: int = 1\n    {body}\n"
    )
    places = "--plugin", tmp_path / "mine.py", "--data", scenes.folder, "--workdir", tmp_path / "run"
    flags = flags_of(loss__mine=2, data__boxes_only=True)
    assert command("train", "--config", name, *places, *flags) == 1
    assert message in capsys.readouterr().err


def test_a_plug_in_that_a_run_does_not_use_leaves_no_trace_in_it(scenes, tmp_path):
    load_plugin(PLUGIN)
    plan_run(config_of("base"), scenes).save(tmp_path)
    forget_plugins()
    assert "loss.entropy_weight" not in Run.open(tmp_path).fields


def test_the_papers_ablations_apply_to_a_plug_in():
    config = config_of(f"{PLUGIN}:no_kl,motifs")
    assert (config.loss.method, config.loss.kl_weight, config.model.encoder) == ("humble", 0, "motifs")


def test_a_plug_in_cannot_take_a_built_in_name_or_move_a_default():
    with pytest.raises(InputError, match="built-in method"):
        METHODS.register("dbiased")(type("Mine", (DualBiased,), {}))

    @METHODS.register("mine")
    class Mine(DualBiased):
        kl_weight: float = 2.0

    with pytest.raises(InputError, match=r"loss\.kl_weight"):
        config_of("base")


def test_a_methods_stages_are_recorded_and_the_run_still_resumes(tmp_path):
    @METHODS.register("staged")
    class Staged(DualBiased):
        predicate_count: int = 0
        validation_images: int = 0

        def before_training(self, stage):
            return dataclasses.replace(self, predicate_count=len(self.predicates))

        def after_training(self, stage):
            return dataclasses.replace(self, validation_images=len(list(stage.predictions("val"))))

    for steps in (2, 3):
        fields = {"loss__method": "staged", "loss__predicate_count": 1, "train__steps": steps}
        assert train(tmp_path, model__encoder="mlp", **fields) == 0
    method = Run.open(tmp_path).method
    assert (method.predicate_count, method.validation_images) == (12, 12)


def test_a_pair_network_may_see_all_pairs_of_an_image(scenes):
    @PAIR_NETWORKS.register("messages")
    class Messages(GatedPairs):
        sees_all_pairs = True

        def per_pair(self, prepared, union, batch, pairs, train):
            [own] = super().per_pair(prepared, union, batch, pairs, train)
            sent = jax.ops.segment_sum(own * pairs.mask[:, None], pairs.subjects, len(batch.objects.mask))
            return (own + sent[pairs.objects],)

    run = plan_run(config_of("quickstart:mlp", model__pair_network="messages"), scenes)
    regions = [run.inputs.view(each) for each in read_examples(scenes, "test", 3)]
    arrays = jax.tree.map(lambda values: jnp.asarray(values[0]), lay_out([regions], SHAPE, run.inputs))
    batch = to_batch(arrays)
    variables = jax.jit(lambda: initial_variables(run, 0))()
    whole = jax.nn.softmax(jax.jit(run.model().apply)(variables, batch)[1].logits.reweighted)
    found = jax.jit(lambda: score_images(run.model(), run.method, variables, arrays, chunk=8))().probabilities
    np.testing.assert_allclose(found[batch.pairs.mask], whole[batch.pairs.mask], atol=1e-6)


def test_gradients_reach_box_and_union_features_outside_pmap(scenes):
    class Extractor(nn.Module):
        @nn.compact
        def __call__(self, batch, train):
            return nn.Dense(5)(batch.objects.features)

    # Motifs has batch norm, which sums over devices where there are any.
    run = plan_run(config_of("quickstart:motifs,sgcls"), scenes)
    samples = [
        Sampler(run.inputs, 64, 16).draw(each, np.random.default_rng(0))
        for each in read_examples(scenes, "train", 3)
    ]
    batch = jax.tree.map(
        lambda values: jnp.asarray(values[0]), pack([samples], SHAPE, run.inputs, train=True, exact=True)
    )
    model = run.model().clone(box_features=Extractor())
    variables = jax.jit(model.init)(jax.random.key(0, impl="rbg"), batch)

    @jax.jit
    def loss(params, maps):
        given = batch._replace(images=batch.images._replace(feature_maps=maps))
        options = {"rngs": {"dropout": jax.random.key(0)}, "mutable": "averages"}
        (scene, relations), _ = model.apply(variables | {"params": params}, given, True, **options)
        return loss_terms([run.method], scene, relations, given)["total"]

    params, maps = variables["params"], batch.images.feature_maps
    gradients, of_maps = jax.grad(loss, (0, 1))(params, maps)
    assert np.abs(of_maps).max() > 0
    direction = gradients["box_features"]
    squared = sum((leaf**2).sum() for leaf in jax.tree.leaves(direction))
    step = 0.01 / squared**0.5

    def moved(sign):
        extractor = jax.tree.map(lambda a, b: a + sign * step * b, params["box_features"], direction)
        return loss(params | {"box_features": extractor}, maps)

    assert float((moved(1) - moved(-1)) / (2 * step)) == pytest.approx(float(squared), rel=0.05)


def test_the_loop_takes_any_step_function(tmp_path):
    def halve(state, batch, clock):
        weight = state.variables["weight"] * batch
        return TrainState({"weight": weight}, state.optimizer), {"loss/total": weight.sum()}

    def validate(variables):
        return {"closeness": -abs(float(variables["weight"][0]) - 0.25), "tie": 0.0}

    loop = Loop(Schedule(0, 4, 1, 1, "closeness", "tie"), tmp_path, validate)
    state = loop.run(
        halve, TrainState({"weight": np.ones(1)}, [np.ones(1)]), iter([0.5] * 4), jax.devices()[:1]
    )
    assert (state.variables["weight"], loop.progress.best_step) == (1 / 16, 2)
