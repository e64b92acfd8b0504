"""The published counts of real annotation files."""

import numpy as np

from dbiased_jax.formats import readers
from dbiased_jax.formats.completion import complete, count_past_border
from dbiased_jax.formats.options import ReadOptions
from dbiased_jax.formats.summary import summarise


def counts(graph_set):
    """Images, images with relations and relations of each split."""
    by_split = {}
    for graph in graph_set.graphs:
        by_split.setdefault(graph.split, []).append(len(graph.relations))
    return {split: (len(sizes), sum(map(bool, sizes)), sum(sizes)) for split, sizes in by_split.items()}


def vocabulary_sizes(graph_set):
    return len(graph_set.vocabulary.objects), len(graph_set.vocabulary.predicates)


def test_vrd(shared):
    graph_set = readers.read(shared / "data/vrd", "vrd")
    assert counts(graph_set) == {"train": (4000, 3780, 30355), "test": (1000, 955, 7638)}
    assert vocabulary_sizes(graph_set) == (100, 70)
    assert sum(count_past_border(graph) > 0 for graph in graph_set.graphs) == 1

    completed = complete(graph_set)
    assert (counts(completed)["test"], completed.caveats) == ((1000, 955, 7638), ())
    assert "654 duplicate relations" in " ".join(summarise(completed).split())
    assert "109 self-relations" in " ".join(summarise(completed).split())


def test_a_piece_of_vg150(shared):
    graph_set = readers.read(shared / "data/vg150", "vg150")
    assert (counts(graph_set), vocabulary_sizes(graph_set)) == ({"test": (1000, 751, 4045)}, (150, 50))
    assert set(counts(complete(graph_set))) == {"train", "val", "test"}


def test_the_gqa200_test_file(shared):
    graph_set = readers.read(shared / "data/gqa", "gqa")
    images, _, relations = counts(graph_set)["test"]
    assert (images, relations, vocabulary_sizes(graph_set)) == (8208, 38144, (200, 100))
    assert graph_set.graphs[2677].boxes[1].tolist() == [0, 0, 403, 0]


def test_the_open_images_challenge_table(shared):
    graph_set = readers.read(shared / "data/open-images", "open-images")
    assert counts(graph_set) == {"val": (625, 625, 1418)}
    assert len(graph_set.vocabulary.predicates) == 9
    assert "Tennis racket" in graph_set.vocabulary.objects


def test_the_robot_set(shared):
    folder = shared / "data/robot"
    graph_set = readers.read(folder, "coco", ReadOptions(photos=folder))
    assert counts(graph_set) == {"train": (490, 490, 4712), "val": (70, 70, 867), "test": (140, 130, 1753)}
    assert vocabulary_sizes(graph_set) == (6, 19)
    assert all((folder / graph.photo).is_file() for graph in graph_set.graphs)


def test_sgdet_annotate_agrees_with_the_robot_set(shared):
    options = ReadOptions(photos=shared / "data/robot")
    graph_set = readers.read(shared / "data/sgdet-annotate", "sgdet-annotate", options)
    assert counts(graph_set) == {None: (30, 30, 584)}
    assert sum(len(graph.boxes) for graph in graph_set.graphs) == 411

    robot = readers.read(options.photos, "coco", options)
    assert graph_set.vocabulary == robot.vocabulary
    by_photo = {graph.photo: graph for graph in robot.graphs}
    for graph in graph_set.graphs:
        same = by_photo[graph.photo]
        np.testing.assert_allclose(graph.boxes, same.boxes, rtol=0, atol=2)
        assert (graph.labels.tolist(), graph.relations.tolist()) == (
            same.labels.tolist(),
            same.relations.tolist(),
        )
