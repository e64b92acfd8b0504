import collections
import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet, SceneGraph, Vocabulary
from dbiased_jax.formats.completion import complete
from dbiased_jax.formats.summary import summarise


def graph(image_id, split=None, relations=((0, 1, 1),), size=(100, 50), boxes=None):
    if boxes is None:
        corners = np.random.default_rng([1, *str(image_id).encode()]).uniform(0, 1, (6, 2)) * (90, 40)
        boxes = np.hstack([corners, corners + 5])
    relations = np.array(relations, np.int32).reshape(-1, 3)
    return SceneGraph(
        str(image_id), np.array(boxes, np.float32), np.ones(len(boxes), np.int32), relations, size, split
    )


def graph_set(graphs):
    return GraphSet(Vocabulary(("cup",), ("on", "by")), list(graphs))


def splits(completed):
    return {graph.id: graph.split for graph in completed.graphs}


def test_three_given_splits_are_kept_and_unmarked_images_train():
    completed = complete(graph_set([graph(0, "train"), graph(1, "val"), graph(2, "test"), graph(3)]))
    assert (list(splits(completed).values()), completed.caveats) == (["train", "val", "test", "train"], ())


@pytest.mark.parametrize(("held_out", "caveats"), [("test", 0), ("val", 1)])
def test_validation_is_cut_from_training(held_out, caveats):
    completed = complete(graph_set([*(graph(i, "train") for i in range(2000)), graph("x", held_out)]))
    counts = collections.Counter(splits(completed).values())
    assert (counts["test"], splits(completed)["x"], len(completed.caveats)) == (1, "test", caveats)
    assert 170 < counts["val"] < 230


@pytest.mark.parametrize("only", [None, "train", "test"])
def test_a_single_split_of_unrelated_images_is_cut_in_three_by_id_alone(only):
    graphs = [graph(i, only) for i in range(2000)]
    completed = complete(graph_set(graphs))

    counts = collections.Counter(splits(completed).values())
    # Exact, because another hash would move users' test images into training.
    assert counts == {"train": 1465, "val": 162, "test": 373}
    assert splits(complete(graph_set(graphs[::-7]))).items() <= splits(completed).items()
    assert "70/10/20" in completed.caveats[0]


@given(st.sets(st.text(min_size=1), min_size=1, max_size=6))
def test_tiny_sets_fill_as_many_splits_as_they_can(ids):
    completed = complete(graph_set([*map(graph, ids), graph("", relations=[])]))
    filled = {graph.split for graph in completed.graphs if len(graph.relations)}
    assert "train" in filled
    assert len(filled) == min(len(ids), 3)
    assert len(completed.graphs) == len(ids) + 1


def test_a_missing_size_is_the_extent_of_the_boxes():
    completed = complete(graph_set([graph(0, size=None, boxes=[(0, 0, 9, 9), (5, 5, 20.5, 30)])]))
    assert completed.graphs[0].size == (22, 31)
    assert "1 of the images take the extent" in completed.caveats[-1]


def test_a_set_without_relations_is_refused():
    with pytest.raises(InputError, match="no image has a relation"):
        complete(graph_set([graph(0, relations=[])]))


def test_clipping_and_the_summary():
    odd = graph(
        0, "train", [(0, 1, 1)] * 3 + [(2, 2, 2)], boxes=[(-3, 5, 120, 20), (0, 0, 100, 50), (200, 0, 300, 9)]
    )
    source = graph_set([odd, graph(1, "val"), graph(2, "test"), graph(3, "test", relations=[])])

    completed = complete(source)

    assert completed.graphs[0].boxes.tolist() == [[0, 5, 99, 20], [0, 0, 99, 49], [99, 0, 99, 9]]
    assert summarise(completed) == summarise(source) == summarise(complete(completed))
    text = " ".join(summarise(dataclasses.replace(completed, caveats=("Guessed.",))).split())
    for expected in (
        "train 1 1 3 4 val 1 1 6 1 test 2 1 12 1 all 4 3 21 6",
        "head (1): on 1 tail (1): by 0 ",
        "2 duplicate relations",
        "1 self-relations",
        "2 boxes past the border",
        "1 images without relations",
        "not comparable with published ones: - Guessed.",
    ):
        assert expected in text
