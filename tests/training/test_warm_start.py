"""First weights from a run with other classes, predicates and features."""

import dataclasses
import shutil

import numpy as np
import pytest

from dbiased_jax import InputError
from dbiased_jax.config.loading import Request
from dbiased_jax.core.features import FeatureOrigin
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.datasets.generated import VOCABULARY
from dbiased_jax.runs import stored_weights
from dbiased_jax.runs.run import Run
from dbiased_jax.training.run_start import begin, resume
from dbiased_jax.training.warm_start import WarmStart
from tests.builders import command, config_of, flags_of
from tests.deployment.made_models import (
    FEATURES,
    example_of,
    predicted,
    random_arrays,
    renumbered,
    run_of,
    save_model,
)

OBJECT_ORDER, PREDICATE_ORDER = (np.random.default_rng(seed).permutation(12) for seed in (1, 2))
SHUFFLED = Vocabulary(
    tuple(VOCABULARY.objects[row].title() for row in OBJECT_ORDER),
    tuple(VOCABULARY.predicates[row] for row in PREDICATE_ORDER),
)
EMBEDDING, INPUT_EMBEDDING = "params/label_embedding/table", "params/input_embedding/table"


def carry(source, run, tmp_path):
    """The source's arrays, the new run's fresh ones, and those that it starts from."""
    stored, fresh = random_arrays(source), random_arrays(run, seed=1)
    warm_start = WarmStart(save_model(tmp_path / "source", source, stored), run)
    return stored, fresh, stored_weights.flatten(warm_start(stored_weights.unflatten(fresh)))


@pytest.mark.parametrize(
    "variants",
    [
        "vctree,sgcls",
        *(
            pytest.param(variants, marks=pytest.mark.slow)
            for variants in ("motifs", "motifs,tde,sgcls", "transformer,sgcls", "sg,tail_r")
        ),
    ],
)
def test_the_same_names_in_another_order_predict_the_same(tmp_path, variants):
    source, run = (
        run_of(variants, FEATURES, vocabulary, model__frequency_bias=True)
        for vocabulary in (VOCABULARY, SHUFFLED)
    )
    save_model(tmp_path / "new", run, carry(source, run, tmp_path)[2])
    graph, features = example = example_of(source, 20, np.random.default_rng(0))
    if features.box_logits is not None:
        features = dataclasses.replace(features, box_logits=features.box_logits[:, [0, *OBJECT_ORDER + 1]])
    [before] = predicted(tmp_path / "source", [example])
    [after] = predicted(
        tmp_path / "new", [example._replace(graph=renumbered(graph, SHUFFLED), features=features)]
    )
    np.testing.assert_array_equal(OBJECT_ORDER[after.labels - 1] + 1, before.labels)
    np.testing.assert_allclose(after.object_scores, before.object_scores, atol=1e-5)
    np.testing.assert_allclose(
        after.probabilities, before.probabilities[:, [0, *PREDICATE_ORDER + 1]], atol=1e-5
    )
    assert before.probabilities.std(axis=0).max() > 0.002


def test_new_names_and_new_features_start_fresh_and_the_rest_carries_over(tmp_path):
    source = run_of(vocabulary=Vocabulary(("gone", *VOCABULARY.objects), VOCABULARY.predicates))
    run = run_of(
        rows=FEATURES, vocabulary=Vocabulary((*VOCABULARY.objects, "new"), ("new", *VOCABULARY.predicates))
    )
    stored, fresh, warm = carry(source, run, tmp_path)

    expected = np.vstack([stored[EMBEDDING][:1], stored[EMBEDDING][2:], fresh[EMBEDDING][-1:]])
    np.testing.assert_array_equal(warm[EMBEDDING], expected)
    bias = "params/head_0/reweighted/bias"
    np.testing.assert_array_equal(warm[bias], np.insert(stored[bias], 1, fresh[bias][1]))
    widened = [
        name for name in stored if len(np.atleast_1d(warm[name])) == len(np.atleast_1d(stored[name])) + 6
    ]
    assert widened
    for name in widened:
        np.testing.assert_array_equal(warm[name], np.vstack([fresh[name][:6], stored[name]]))
    for name in warm.keys() - {EMBEDDING, INPUT_EMBEDDING, *widened}:
        if name not in stored or name.endswith("/updates"):
            np.testing.assert_array_equal(warm[name], fresh[name])
        elif warm[name].shape == stored[name].shape:
            np.testing.assert_array_equal(warm[name], stored[name])


def test_a_detectors_classes_carry_over_by_name_and_another_detectors_features_do_not(tmp_path):
    source = run_of("transformer", FEATURES, origin=FeatureOrigin({"weights": "one"}))
    origin = FeatureOrigin({"weights": "other"}, {"box_logits": ("kite", "dog")})
    run = run_of("transformer,sgcls", FEATURES | {"box_logits": (3,)}, origin=origin)
    stored, fresh, warm = carry(source, run, tmp_path)
    rows = stored[INPUT_EMBEDDING][0], fresh[INPUT_EMBEDDING][1], stored[INPUT_EMBEDDING][4]
    np.testing.assert_array_equal(warm[INPUT_EMBEDDING], rows)
    name = "params/encoder/object_stack/input/kernel"
    np.testing.assert_array_equal(warm[name], np.vstack([fresh[name][:6], stored[name][6:]]))


def test_a_source_of_other_sizes_or_no_source_is_refused(tmp_path):
    run = run_of(model__hidden=48, model__pair_width=40, model__dropout=0.3)
    with pytest.raises(InputError, match="pointless") as refusal:
        carry(run_of(model__hidden=32, model__pair_width=64), run, tmp_path)
    assert str(refusal.value).splitlines()[1:] == [
        "  model.hidden: 32 there, 48 here",
        "  model.pair_width: 64 there, 40 here",
    ]
    with pytest.raises(InputError, match=r"config.train.warm_start: .* holds no run"):
        WarmStart(tmp_path / "nowhere", run)


def test_a_run_starts_from_the_source_and_keeps_a_relative_path(scenes, tmp_path):
    source = save_model(tmp_path / "source", run_of(vocabulary=SHUFFLED))
    config = config_of("quickstart", train__warm_start=source)
    run, state = begin(Request.whole(config), scenes, [], tmp_path / "run")
    table = stored_weights.flatten(state.variables)[EMBEDDING]
    np.testing.assert_array_equal(table[OBJECT_ORDER + 1], random_arrays(Run.open(source))[EMBEDDING][1:])
    assert run.config.train.warm_start == "../source"

    shutil.rmtree(source)
    resume(run, Request.whole(config), scenes, [], tmp_path / "run")
    with pytest.raises(InputError, match="warm_start: 'source' there, '' here"):
        resume(run, Request.whole(config_of("quickstart")), scenes, [], tmp_path / "run")


def test_a_config_without_an_encoder_takes_the_sources(scenes, tmp_path):
    """A set with features would get a Transformer, whose heads could not split this odd width."""
    widths = {"model__pair_width": 128, "model__union_hidden": 128, "model__embedding_width": 64}
    source = save_model(tmp_path / "source", run_of("mlp", model__hidden=33, **widths))
    config = config_of("base", train__warm_start=source, model__hidden=33)
    run, _ = begin(Request.whole(config), scenes, [], tmp_path / "run")
    assert resume(run, Request.whole(config), scenes, [], tmp_path / "run").config.model.encoder == "mlp"


@pytest.mark.slow
def test_training_logs_what_carried_over_and_resumes_without_the_source(scenes, tmp_path, capsys):
    def train(name, steps, **fields):
        flags = flags_of(train__steps=steps, **fields)
        return command(
            "train", "--config", "quickstart", "--data", scenes.folder, "--workdir", tmp_path / name, *flags
        )

    assert train("source", 10) == 0
    fields = {"train__warm_start": tmp_path / "source", "data__boxes_only": False}
    assert train("run", 5, **fields) == 0
    log = capsys.readouterr().err
    assert "Classes found by name: 12 of 12." in log and "union/project_map" in log
    shutil.rmtree(tmp_path / "source")
    assert train("run", 8, **fields) == 0
    assert "Resuming after step 5" in capsys.readouterr().err
    assert str(tmp_path) not in (tmp_path / "run/run.json").read_text()
