"""Several sets at once, names as text, and what such a model can then do with other names."""

import json
import logging
import shutil
import zlib

import jax
import numpy as np
import pytest

from dbiased_jax import InputError, Predictor, Vocabulary
from dbiased_jax.batching.packing import Shape
from dbiased_jax.config.loading import Request
from dbiased_jax.core.batch import Pairs
from dbiased_jax.core.regions import Regions
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.detectors import owl_text
from dbiased_jax.losses.dual_biased import DualLogits
from dbiased_jax.models.scene_graph_model import Relations
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import flatten, load_variables
from dbiased_jax.runs.trained_model import TrainedModel
from dbiased_jax.training.objective import relation_terms
from dbiased_jax.training.planning import plan_run
from dbiased_jax.training.run_start import begin
from dbiased_jax.training.training_batches import Feed
from tests.builders import batch_of, command, config_of, flags_of, random_boxes, write_lines

pytestmark = pytest.mark.usefixtures("quick_compilation", "words_as_vectors")

PLACES = {
    "hat": [40, 0, 60, 12],
    "person": [30, 0, 70, 60],
    "horse": [10, 40, 90, 99],
    "cup": [62, 25, 72, 35],
}
SETS = {
    "clothes": (["hat", "person", "horse"], [(1, "wear", 0), (1, "above", 2)]),
    "actions": (["hat", "person", "horse", "cup"], [(1, "wearing", 0), (1, "ride", 2), (1, "hold", 3)]),
}
SHORT = flags_of(train__steps=80, train__validate_every=40, optimizer__sam_radius=0, optimizer__name="adamw")


@pytest.fixture(scope="module")
def words_as_vectors():
    """In place of the text network: a name is the sum of a random vector for each word."""

    def encode(names):
        def of_word(word):
            return np.random.default_rng(zlib.crc32(word.encode())).normal(size=512) / 512**0.5

        return np.array([sum(map(of_word, name.split())) for name in names], np.float32)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owl_text, "class_vectors", encode)
        patch.setattr(owl_text, "predicate_vectors", encode)
        yield


def objects_of(labels, random=None):
    shifts = random.uniform(0, 3, (len(labels), 4)) if random else np.zeros((len(labels), 4))
    return [
        {"label": label, "box": (PLACES[label.split()[-1]] + shift).tolist()}
        for label, shift in zip(labels, shifts, strict=True)
    ]


def prepared(folder, name, labels, relations, seed=0):
    random, splits = np.random.default_rng(seed), ["train"] * 20 + ["val", "test"] * 3
    listed = [dict(zip(("subject", "predicate", "object"), each, strict=True)) for each in relations]
    lines = [
        {"id": str(number), "width": 110, "height": 110, "split": split, "relations": listed}
        | {"objects": objects_of(labels, random)}
        for number, split in enumerate(splits)
    ]
    assert command("prepare", write_lines(folder / f"{name}.jsonl", lines), "--out", folder / name) == 0
    return folder / name


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    return [prepared(folder, name, *content) for name, content in SETS.items()]


@pytest.fixture(scope="module")
def joint(sets, words_as_vectors, quick_compilation):
    assert command("train", "--data", *sets, "--workdir", sets[0].parent / "run", *SHORT) == 0
    return sets[0].parent / "run"


def planned(sets, **fields):
    first, *others = map(PreparedSet, sets)
    config = config_of("base", data__other_paths=tuple(map(str, sets[1:])), **fields)
    return plan_run(config, first, others), first, others


def scores_of(predictor, labels):
    graph = predictor(objects=objects_of(labels), size=(110, 110))
    return {(r["subject"], r["predicate"], r["object"]): r["score"] for r in graph["relations"]}


def test_batches_hold_every_set_under_the_joint_ids(sets):
    run, first, others = planned(sets, train__batch_size=40, data__background_share=1)
    [batch] = Feed(run, first, *others).batches(range(1), devices=1)
    objects, pairs = jax.tree.map(lambda values: values[0], (batch.objects, batch.pairs))
    classes = ["", *run.class_ids]
    columns = [name for each in run.by_dialect for name in ("", *each.vocabulary.predicates)]
    rows = zip(objects.labels[pairs.subjects], pairs.labels, objects.labels[pairs.objects], strict=True)
    found = [(classes[s], columns[p], classes[o]) for s, p, o in rows if columns[p]]
    expected = [(labels[s], p, labels[o]) for labels, listed in SETS.values() for s, p, o in listed]
    assert sorted(found) == sorted(expected * 20)
    backgrounds = [np.count_nonzero(pairs.mask & (pairs.labels == own.start)) for own in run.columns]
    assert backgrounds == [20 * (6 - 2), 20 * (12 - 3)]


def test_one_sets_pairs_are_no_evidence_on_anothers_predicates(sets):
    run, *_ = planned(sets, loss__weighting="none", data__background_share=1)
    methods, logits = (
        [each.method for each in run.by_dialect],
        np.random.default_rng(0).normal(size=(2, 4, 7)),
    )
    pairs = Pairs(*np.zeros((2, 4), int), np.array([True, True, True, False]), np.array([0, 3, 5, 0]), None)

    def terms(logits):
        return relation_terms(methods, Relations(DualLogits(*logits), None, ()), pairs)

    gradients = jax.grad(lambda logits: sum(terms(logits).values()))(logits)
    is_own = np.array([[1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 1, 1, 1], [0] * 7], bool)
    np.testing.assert_array_equal(gradients != 0, [is_own, is_own])
    chosen = np.exp(logits[1, [0, 1, 2], [0, 3, 5]]) / (np.exp(logits[1]) * is_own).sum(axis=1)[:3]
    assert terms(logits)["unweighted"] == pytest.approx(-np.log(chosen).mean(), rel=1e-5)


def test_sets_with_one_vocabulary_share_their_outputs_and_need_no_text(sets, tmp_path):
    run, *_ = planned([sets[0], prepared(tmp_path, "again", *SETS["clothes"], seed=1)])
    assert not run.other_dialects and not run.config.model.text_names
    assert run.statistics.predicate_counts.tolist() == [160, 40, 40]


def test_the_run_speaks_the_first_sets_names_and_also_the_others(joint):
    assert json.loads((joint / "metrics.json").read_text())["metrics"]["R@20"] == 100
    for (labels, relations), name in zip(
        SETS.values(), ("vocabulary.json", "vocabulary-2.json"), strict=True
    ):
        scores = scores_of(Predictor(joint, vocabulary=joint / name, balance=0), labels)
        assert {triplet for triplet, score in scores.items() if score > 0.5} == set(relations)
    text = load_variables(joint, Run.open(joint))["text"]["predicate_text"]["vectors"]
    np.testing.assert_array_equal(text[2], text[6])  # "wear" and "wearing".


def test_a_loaded_model_gives_what_the_trained_network_gives(joint):
    run, model, random = Run.open(joint), TrainedModel.load(joint), np.random.default_rng(0)
    batch = batch_of(
        [Regions((100, 100), random_boxes(5, random), np.array([1, 2, 3, 3, 1]))], Shape(1, 8, 32)
    )
    trained, plain = (
        jax.nn.softmax(each.method.logits(each.model().apply(variables, batch)[1].logits))
        for each, variables in ((run, load_variables(joint, run)), model[:2])
    )
    np.testing.assert_allclose(plain, trained, atol=1e-5)


def test_other_forms_and_fewer_predicates_keep_their_meaning(joint):
    labels = SETS["actions"][0]
    scores = scores_of(Predictor(joint, predicates="Rides, holding", balance=0), labels)
    assert scores[1, "Rides", 2] > 0.3 and scores[1, "holding", 3] > 0.3
    # The hat is worn. That nobody asks about wearing makes it no likelier to be held.
    assert max(score for (s, _, o), score in scores.items() if (s, o) == (1, 0)) < 0.05


def test_new_names_take_their_meaning_from_their_text_and_far_ones_are_named(joint, caplog):
    caplog.set_level(logging.INFO, "dbiased_jax")
    predictor = Predictor(joint, predicates=["ride fast", "hold tight", "zzz"], balance=0)
    assert "'ride fast' (like 'ride')" in caplog.text
    scores = scores_of(predictor, ["red hat", "tall person", "old horse", "tin cup"])
    assert set(sorted(scores, key=scores.get)[-2:]) >= {(1, "ride fast", 2)}
    assert (1, "hold tight", 3) in scores
    predictor(objects=[{"label": "猫", "box": [0, 0, 9, 9]}])
    warnings = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert ["'zzz'" in warnings[0], "'猫'" in warnings[1], len(warnings)] == [True, True, 2]


def test_labels_that_arrive_within_a_stream_give_what_they_give_alone(joint, monkeypatch):
    monkeypatch.setattr("dbiased_jax.predict.live_model._ROWS_PER_BLOCK", 4)
    images = [{"id": "a", "objects": objects_of(["person", f"{kind} horse"])} for kind in "abac"]
    predictor = Predictor(joint)
    streamed = list(predictor.stream(images))
    assert predictor.vocabulary.objects[3:] == ("a horse", "b horse", "c horse")
    [alone] = Predictor(joint).stream(images[-1:])
    assert streamed[-1]["objects"] == alone["objects"] and streamed[0] == streamed[2]
    assert [r["score"] for r in streamed[-1]["relations"]] == pytest.approx(
        [r["score"] for r in alone["relations"]], rel=1e-4
    )


def test_an_export_in_the_runs_own_names_predicts_as_the_run_does(joint, tmp_path):
    assert command("export", "--workdir", joint, "--out", tmp_path / "model", "--no-stablehlo") == 0
    labels = SETS["clothes"][0]
    assert scores_of(Predictor(tmp_path / "model"), labels) == scores_of(Predictor(joint), labels)


def test_a_new_passive_predicate_is_never_chosen_and_a_foreign_one_is_named(joint, caplog):
    predictor = Predictor(joint, predicates=["ride horse", "ride horse carried by", "ride 戴着", "戴着"])
    assert "never chooses 'ride horse carried by'" in caplog.text and "guesses: '戴着'." in caplog.text
    assert not any(predicate.endswith(" by") for _, predicate, _ in scores_of(predictor, SETS["actions"][0]))


def test_an_export_keeps_its_names_and_still_takes_others(joint, sets, tmp_path, capsys):
    out, names = tmp_path / "model", {"classes": "person,horse,pony", "predicates": "ride"}
    flags = [f"--{option}={value}" for option, value in names.items()]
    assert command("export", "--workdir", joint, "--out", out, "--no-stablehlo", *flags) == 0
    assert Predictor(out).vocabulary == Vocabulary(("person", "horse", "pony"), ("ride",))
    labels = ["person", "horse"]
    assert scores_of(Predictor(out), labels) == scores_of(Predictor(joint, **names), labels)
    assert command("evaluate", "--workdir", out, "--data", sets[1], "--json", tmp_path / "scores.json") == 0
    assert json.loads((tmp_path / "scores.json").read_text())["metrics"]["R@20"] == 100
    (out / "lexicon.npz").write_bytes((out / "lexicon.npz").read_bytes()[:-1])
    with pytest.raises(InputError, match=r"lexicon\.npz is missing, damaged"):
        Predictor(out)


def test_a_moved_run_resumes_with_its_sets_and_with_no_others(joint, tmp_path, capsys):
    moved = shutil.copytree(joint.parent, tmp_path / "moved")
    third = prepared(tmp_path, "third", *SETS["actions"], seed=1)
    assert command("train", "--workdir", moved / "run", "--data", moved / "clothes", third) == 1
    assert "and not with those given now" in capsys.readouterr().err
    assert command("train", "--workdir", moved / "run", "--config.train.steps=82") == 0
    assert Run.open(moved / "run").config.data.other_paths == ("../actions",)


@pytest.mark.parametrize("text_names", [False, True])
def test_a_warm_start_begins_where_its_source_ends_under_any_names(joint, tmp_path, text_names):
    labels, relations = ["old person", "horse", "red hat"], [(0, "riding", 1), (0, "wears", 2)]
    own = PreparedSet(prepared(tmp_path, "own", labels, relations))
    config = config_of("base", train__warm_start=joint, model__text_names=text_names)
    run, state = begin(Request.whole(config), own, [], tmp_path / "run")
    started = TrainedModel.of(run, state.variables) if text_names else TrainedModel(run, state.variables)
    source = TrainedModel.load(joint).renamed(own.vocabulary, run.statistics.predicate_counts)
    ids = np.array([own.vocabulary.object_ids[label] for label in labels])
    batch = batch_of(
        [Regions((110, 110), np.array([o["box"] for o in objects_of(labels)]), ids)], Shape(1, 4, 8)
    )
    found, expected = (
        jax.nn.softmax(each.run.model().apply(each.variables, batch)[1].logits.unweighted)
        for each in (started, source)
    )
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert found[:2].argmax(axis=1).tolist() == [own.vocabulary.predicate_ids[p] for _, p, _ in relations]
    assert any(name.startswith("text/") for name in flatten(state.variables)) == text_names


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        (["--config.task=sgcls"], "needs --config.task=predcls"),
        (["--config=base:tde"], "another method than tde"),
        (["--config.model.frequency_bias=true"], "frequency_bias=false"),
        (["--config.model.text_names=false"], "need config.model.text_names"),
    ],
)
def test_what_cannot_be_shared_is_refused_with_the_remedy(sets, tmp_path, capsys, flags, fault):
    assert command("train", "--data", *sets, "--workdir", tmp_path / "run", *flags) == 1
    assert fault in capsys.readouterr().err


def test_a_repeated_set_and_one_without_the_firsts_features_are_refused(sets, scenes, tmp_path, capsys):
    for given, fault in (([*sets, sets[1]], "given twice"), ([scenes.folder, sets[0]], "boxes_only=true")):
        assert command("train", "--data", *given, "--workdir", tmp_path / "run") == 1
        assert fault in capsys.readouterr().err


def test_an_ordinary_model_says_that_it_takes_no_other_names(finished):
    with pytest.raises(InputError, match="knows only the names that it was trained on"):
        Predictor(finished, classes="dog")
