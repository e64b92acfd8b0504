import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax.core.errors import InputError
from dbiased_jax.metrics.ranking import PairScores, best_first, top_relations
from tests.metrics import plain

FIELDS = {
    "boxes": [[0, 0, 9, 9]] * 3,
    "labels": [1, 2, 3],
    "object_scores": [1, 1, 0.5],
    "pairs": [[0, 2], [0, 1], [1, 0]],
    "probabilities": [[0.125, 0.125, 0.75], [0.25, 0.5, 0.25], [0.875, 0, 0.125]],
}


def test_relations_rank_by_the_product_and_report_the_probability():
    relations, probabilities = top_relations(PairScores(**FIELDS), top_k=None)
    assert relations.tolist() == [[0, 1, 1], [0, 2, 2], [1, 0, 2]]
    assert relations.dtype == np.int32
    assert probabilities.tolist() == [0.5, 0.75, 0.125]


def test_threshold_applies_to_the_product_and_includes_it():
    relations, _ = top_relations(PairScores(**FIELDS), top_k=9, threshold=0.25, per_pair=2)
    assert relations.tolist() == [[0, 1, 1], [0, 2, 2], [0, 1, 2]]


@given(st.integers(0, 999), st.none() | st.integers(0, 60), st.integers(1, 6))
def test_shortlist_of_pairs_loses_nothing(seed, top_k, per_pair):
    _, prediction = plain.random_image(np.random.default_rng(seed), given_boxes=False)
    # With its own boxes as the given ones, none is a repeat.
    candidates = plain.candidates(prediction, prediction, per_pair)
    expected = [list(candidate[1:]) for candidate in candidates[:top_k]]
    relations, probabilities = top_relations(prediction, top_k, per_pair=per_pair)
    assert relations.tolist() == expected
    assert relations.shape == (len(probabilities), 3)


@given(st.lists(st.integers(0, 3), max_size=60), st.integers(0, 12))
def test_ties_keep_their_order_across_the_cut(scores, top_k):
    expected = sorted(range(len(scores)), key=lambda index: -scores[index])[:top_k]
    assert best_first(np.float32(scores), top_k).tolist() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pairs": [[0, 1]]}, r"pairs has shape \(1, 2\); expected \(3, 2\)"),
        ({"object_scores": [1]}, r"object_scores has shape \(1,\); expected \(3,\)"),
        ({"probabilities": [1, 2, 3]}, "background in column 0"),
        ({"probabilities": [[0, 1, np.nan]] * 3}, "finite"),
        ({"probabilities": [[-1, -2, -3]] * 3}, "logits"),
        ({"object_scores": [1, np.nan, 1]}, "finite"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        top_relations(PairScores(**FIELDS | change), 5)


@pytest.mark.parametrize("options", [{"top_k": -1}, {"top_k": 5, "per_pair": 0}])
def test_bad_limits_are_refused(options):
    with pytest.raises(InputError, match="it must"):
        top_relations(PairScores(**FIELDS), **options)
