import numpy as np

from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.metrics.scorer import Scorer
from dbiased_jax.reports.tables import format_scores
from tests.metrics.golden import graph

BOXES = [[0, 0, 9, 9], [20, 0, 29, 9]]


def rows(per_predicate=False, **options):
    scorer = Scorer(Vocabulary(("cat",), ("1e3", "猫", "unused")), **options)
    scorer.add(graph(BOXES, [1, 1], [[0, 1, 2], [0, 1, 2], [1, 0, 1]]), graph(BOXES, [1, 1], [[0, 1, 2]]))
    return [" ".join(row.split()) for row in format_scores(scorer.result(), per_predicate).splitlines()]


def test_table_states_conditions_figures_and_caveats():
    table = rows(task="predcls", split="val", caveats=["Sizes are guessed."])
    assert table[:3] == ["Task predcls", "Split val", "Images 1 with relations"]
    assert "Protocol Visual Genome, in percent" in table
    assert "R 66.67 66.67 66.67 recall" in table
    assert "Mean 50.00 of R and mR at 50 and 100" in table
    assert table[-1] == "Note: Sizes are guessed."


def test_predicates_come_by_frequency_with_their_names_unchanged():
    table = rows(per_predicate=True, protocol="open-images", tail=np.array([False, True, False, False]))
    assert table[-4:] == [
        "Predicate Relations R@20 R@50 R@100 ng-R@100 AP_rel AP_phr",
        "猫 2 100.00 100.00 100.00 100.00 50.00 50.00",
        "1e3 1 0.00 0.00 0.00 0.00 0.00 0.00 tail",
        "unused 0 - - - - - -",
    ]
    assert any(row.startswith("score_wtd 40.00") for row in table)
