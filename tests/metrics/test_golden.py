import json

import pytest

from dbiased_jax.cli.main import main
from dbiased_jax.formats import graph_lines, vocabulary_file
from dbiased_jax.metrics.ranking import top_relations
from dbiased_jax.metrics.scorer import Scorer
from tests.metrics import golden


@pytest.mark.parametrize("name", golden.CASES)
def test_scorer_gives_the_reference_figures(shared, name):
    case = golden.load(shared, name)
    scorer = Scorer(case.vocabulary, protocol=case.protocol, task=case.task, seen=case.seen)
    for truth, prediction in case.images:
        scorer.add(truth, prediction)
    golden.assert_matches(scorer.result().to_json(), case)


@pytest.mark.parametrize("name", golden.CASES)
def test_score_command_gives_the_reference_figures(shared, tmp_path, name):
    case = golden.load(shared, name)
    names = case.vocabulary
    files = {
        "truth": [truth for truth, _ in case.images],
        "predictions": [_listed(prediction, truth.id) for truth, prediction in reversed(case.images)],
        "seen": [
            golden.graph([[0, 0, 9, 9]] * 2, [s, o], [[0, 1, p]], str(index))
            for index, (s, o, p) in enumerate(case.seen or [(1, 1, 1)])
        ],
    }
    for stem, graphs in files.items():
        with (tmp_path / stem).open("w") as file:
            graph_lines.write(graphs, names, file)
    with (tmp_path / "vocabulary").open("w") as file:
        vocabulary_file.write(names, file)
    options = [f"--{option}={tmp_path / option}" for option in ("vocabulary", "seen", "json")]
    options += [f"--protocol={case.protocol}", f"--task={case.task}"]

    assert main(["score", str(tmp_path / "truth"), str(tmp_path / "predictions"), *options]) == 0
    golden.assert_matches(json.loads((tmp_path / "json").read_text()), case)


def _listed(prediction, image_id):
    """The recipe of docs/evaluation.md for short files: it loses no candidate that a recall or AP uses."""
    best = {}
    for per_pair in (1, 2, prediction.probabilities.shape[1]):
        relations, probabilities = top_relations(prediction, 100, per_pair=per_pair)
        best.update(zip(map(tuple, relations.tolist()), probabilities.tolist(), strict=True))
    rows = sorted(best)
    return golden.graph(
        prediction.boxes,
        prediction.labels,
        rows,
        image_id,
        object_scores=prediction.object_scores,
        relation_scores=[best[row] for row in rows],
    )


@pytest.mark.parametrize(
    ("name", "expected"), [("vg_sgcls", 76.4411738280247), ("vg_sgdet", 76.49549885427308)]
)
def test_detection_map_is_that_of_pycocotools(shared, name, expected):
    """The values are those of pycocotools 2.0.11 on the same boxes."""
    case = golden.load(shared, name)
    scorer = Scorer(case.vocabulary)
    for image in case.images:
        scorer.add(*image)
    assert scorer.result().metrics["detection_mAP"] == pytest.approx(expected, abs=1e-9)
