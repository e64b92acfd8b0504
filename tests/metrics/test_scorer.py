import dataclasses
import json
import tracemalloc

import numpy as np
import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.metrics import scorer as scorer_module
from dbiased_jax.metrics.input_checks import UNKNOWN
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.metrics.scorer import Scorer
from tests.metrics import plain
from tests.metrics.golden import graph

BOXES = [[0, 0, 9, 9], [20, 0, 29, 9]]
TRUTH = graph(BOXES, [1, 2], [[0, 1, 1]], "park.jpg")
DENSE = PairScores(BOXES, [1, 2], [1, 1], [[0, 1]], [[0, 1, 0, 0, 0, 0]])


def test_missing_and_empty_predictions_are_misses():
    scorer = Scorer(plain.VOCABULARY, task="predcls", split="val", caveats=["Guessed sizes."])
    for prediction in (DENSE, None, graph(BOXES, [1, 2]), graph([], [])):
        scorer.add(TRUTH, prediction)
    scorer.add(graph([], []), DENSE)
    report = json.loads(json.dumps(scorer.result().to_json(), allow_nan=False))
    assert report["metrics"]["R@50"] == report["metrics"]["A@50"] == 25
    stated = {"task": "predcls", "split": "val", "images": 4, "unit": "percent", "protocol": "vg"}
    stated |= {"images_without_prediction": 3, "images_without_relations": 1, "caveats": ["Guessed sizes."]}
    assert {key: report[key] for key in stated} == stated


@pytest.mark.parametrize("protocol", ["vg", "open-images", "vrd"])
def test_only_misses_give_zeros_and_leave_out_what_is_undefined(protocol):
    scorer = Scorer(plain.VOCABULARY, protocol=protocol, seen=[[1, 2, 1]], tail=np.zeros(6, bool))
    scorer.add(TRUTH, None)
    metrics = scorer.result().metrics
    assert set(metrics.values()) == {0}
    assert not {"zR@50", "tail_mR@50", "A@50"} & metrics.keys()


def test_zero_shot_list_is_the_complement_of_seen():
    truth = graph(BOXES, [1, 2], [[0, 1, 1], [1, 0, 2]])
    for options, expected in (
        ({"zero_shot": [[1, 2, 1]]}, 100),
        ({"seen": [[1, 2, 1]]}, 0),
        ({"seen": []}, 50),
    ):
        scorer = Scorer(plain.VOCABULARY, **options)
        scorer.add(truth, DENSE)
        assert scorer.result().metrics["zR@20"] == expected


def test_an_unknown_predicate_holds_its_place_in_the_ranking():
    scorer = Scorer(plain.VOCABULARY)
    scorer.add(TRUTH, graph(BOXES, [1, 2], [[0, 1, UNKNOWN], [0, 1, 1]]))
    metrics = scorer.result().metrics
    assert (metrics["R@20"], metrics["ng-R@20"]) == (0, 100)


def test_boxes_in_fractions_are_refused():
    scorer = Scorer(plain.VOCABULARY)
    scorer.add(dataclasses.replace(TRUTH, boxes=TRUTH.boxes / 30), DENSE)
    with pytest.raises(InputError, match=r"annotated boxes, image 'park.jpg': .* fractions"):
        scorer.result()


def test_one_image_in_fractions_is_refused_among_others_in_pixels():
    scorer = Scorer(plain.VOCABULARY)
    scorer.add(TRUTH, DENSE)
    scorer.add(dataclasses.replace(TRUTH, id="yard.jpg"), dataclasses.replace(DENSE, boxes=DENSE.boxes / 30))
    with pytest.raises(InputError, match=r"predicted boxes, image 'yard.jpg': .* fractions"):
        scorer.result()


def test_specks_at_the_origin_pass_wherever_a_batch_ends():
    specks = graph([[0, 0, 1, 1], [0, 0, 0, 1]], [1, 2], [[0, 1, 1]])
    scorer = Scorer(plain.VOCABULARY)
    for image in (TRUTH, specks):
        scorer.add(image, image)
        assert scorer.result().metrics["R@20"] == 100


def test_a_graph_that_was_cut_for_reading_is_refused():
    with pytest.raises(InputError, match=r"'park.jpg': the prediction was cut .* predict --full"):
        Scorer(plain.VOCABULARY).add(TRUTH, dataclasses.replace(TRUTH, cut=True))


def test_buffering_and_early_results_change_no_figure(monkeypatch):
    random = np.random.default_rng(0)
    images = [plain.random_image(random, given_boxes=True) for _ in range(20)]
    whole = Scorer(plain.VOCABULARY, protocol="open-images", task="sgcls")
    for image in images:
        whole.add(*image)
    monkeypatch.setattr(scorer_module, "IMAGES_PER_MATCH", 1)
    single = Scorer(plain.VOCABULARY, protocol="open-images", task="sgcls")
    for image in images:
        single.add(*image)
        if len(image[0].relations):
            single.result()
    assert single.result().metrics == pytest.approx(whole.result().metrics, abs=1e-9)


def test_a_caller_may_refill_its_arrays():
    prediction = PairScores(BOXES, [1, 2], [1, 1], [[0, 1]], DENSE.probabilities.copy())
    scorer = Scorer(plain.VOCABULARY)
    scorer.add(TRUTH, prediction)
    for field in dataclasses.fields(prediction):
        getattr(prediction, field.name).fill(0)
    assert scorer.result().metrics["R@20"] == 100


def test_memory_does_not_grow_with_the_images():
    image = plain.random_image(np.random.default_rng(4), given_boxes=True)
    scorer = Scorer(plain.VOCABULARY, task="predcls")
    tracemalloc.start()
    held = []
    for _ in range(2):
        for _ in range(2 * scorer_module.IMAGES_PER_MATCH):
            scorer.add(*image)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 20_000


@pytest.mark.parametrize(
    ("truth", "prediction", "message"),
    [
        (graph(BOXES, [0, 1]), None, r"annotated graph, labels\[0\]: 0 is out .* ids 1 to 3"),
        (graph(BOXES, [1, 1], [[0, 1, 6]]), None, "annotated graph, predicate .* 6 is out .* 1 to 5"),
        (graph(BOXES, [1, 1], [[0, 2, 1]]), None, "annotated graph, pair 0: joins objects 0 and 2"),
        (dataclasses.replace(TRUTH, boxes=BOXES), None, "must be a NumPy array"),
        (
            TRUTH,
            dataclasses.replace(DENSE, labels=[0, 1]),
            "'park.jpg': predicted graph, labels.0.: 0 is out",
        ),
        (TRUTH, dataclasses.replace(DENSE, labels=[1.0, 2.0]), "must be integers"),
        (TRUTH, dataclasses.replace(DENSE, pairs=[[-1, 0]]), "pair 0: joins objects -1 and 0"),
        (TRUTH, dataclasses.replace(DENSE, probabilities=[[1] * 5]), "5 columns; expected 6"),
        (TRUTH, dataclasses.replace(DENSE, probabilities=[[np.nan] * 6]), "finite"),
        (TRUTH, dataclasses.replace(DENSE, boxes=[[20, 20, 5, 5]] * 2), "inverted"),
        (TRUTH, dataclasses.replace(DENSE, object_scores=[1, np.inf]), "score of object 1"),
        (TRUTH, graph(BOXES, [1, 0], [[0, 1, UNKNOWN]]), "predicted graph, labels.1.: 0 is out"),
        (graph(BOXES, [1, UNKNOWN]), None, "annotated graph, labels.1.: -1 is out"),
        (TRUTH, dataclasses.replace(DENSE, boxes=[[0, 0, np.nan, 5]] * 2), "finite"),
        (TRUTH, graph(BOXES, [1, 2], [[0, 1, 1]], relation_scores=[-2]), "logits"),
        (TRUTH, {"objects": []}, "not dict"),
        (DENSE, TRUTH, "the truth must be a SceneGraph"),
    ],
)
def test_a_bad_image_is_refused_and_not_counted(truth, prediction, message):
    scorer = Scorer(plain.VOCABULARY)
    with pytest.raises(InputError, match=message):
        scorer.add(truth, prediction)
    with pytest.raises(InputError, match="nothing to score"):
        scorer.result()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "oi"}, "choose from vg, open-images"),
        ({"task": "PredCls"}, "choose from predcls"),
        ({"seen": [], "zero_shot": []}, "give one"),
        ({"seen": [[1, 5, 1]]}, "seen classes"),
        ({"zero_shot": [1, 1, 1]}, "shape"),
        ({"tail": [True] * 5}, "6 booleans"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Scorer(plain.VOCABULARY, **options)
