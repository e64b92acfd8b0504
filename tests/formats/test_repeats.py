"""Labels and predictions with two fresh boxes for each triplet."""

import numpy as np
import pytest

from dbiased_jax.cli.main import main
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import SPLITS
from dbiased_jax.datasets.feature_files import FeatureFiles
from dbiased_jax.formats import readers, repeats
from tests.formats import samples
from tests.formats.samples import RIDER, line, write_lines


def fresh(scene):
    objects, relations = scene
    return (
        [objects[end] for subject, _, object_ in relations for end in (subject, object_)],
        [(2 * row, predicate, 2 * row + 1) for row, (_, predicate, _) in enumerate(relations)],
    )


def converted(folder, records):
    assert main(["convert", str(write_lines(folder / "g", records)), "--out", str(folder / "out")]) == 0
    return [scene for _, _, scene in samples.contents(readers.read(folder / "out")).values()]


def test_repeats_fit_the_box_limit_and_keep_each_product_of_scores(tmp_path):
    rng = np.random.default_rng(0)
    objects = [(label, [0, 0, 9, 9 + index]) for index in range(20) for label in ("cup", "mug")]
    pairs = rng.integers(40, size=(600, 2)).tolist()
    record = line("a", fresh((objects, [(first, "on", second) for first, second in pairs])))
    scores = rng.random((600, 3)).round(1)
    for row, (first, second, own) in enumerate(scores.tolist()):
        record["objects"][2 * row]["score"], record["objects"][2 * row + 1]["score"] = first, second
        record["relations"][row]["score"] = own

    graph_set = readers.read(write_lines(tmp_path / "g", [record]))

    [graph] = graph_set.graphs
    merged, relations = samples.content(graph, graph_set.vocabulary)
    assert len(merged) == 40
    assert [(merged[s], merged[o]) for s, _, o in relations] == [(objects[s], objects[o]) for s, o in pairs]
    products = graph.object_scores[graph.relations[:, :2]].prod(axis=1) * graph.relation_scores
    np.testing.assert_allclose(products, scores.prod(axis=1), rtol=1e-6)


def test_a_fault_among_many_repeats_is_named_by_its_listed_position(tmp_path):
    record = line("a", fresh((RIDER[0], RIDER[1] * 200)))
    record["objects"][1100]["box"] = "wide"
    with pytest.raises(InputError, match=r"objects\[1100\]\.box"):
        readers.read(write_lines(tmp_path / "g", [record]))


def test_labels_with_fresh_boxes_equal_those_with_shared_ones(tmp_path):
    assert converted(tmp_path, [line("a", fresh(RIDER)), line("b", RIDER)]) == [RIDER, RIDER]


def test_chance_repeats_of_a_published_set_stay(tmp_path):
    scenes = [fresh(RIDER), *[RIDER] * 20]
    assert converted(tmp_path, [line(index, scene) for index, scene in enumerate(scenes)]) == scenes


def test_feature_rows_follow_the_objects_as_listed(tmp_path, capsys):
    for name in SPLITS:
        np.savez(tmp_path / f"{name}.npz", box_features=np.arange(6.0)[:, None])
    path = write_lines(tmp_path / "g", [line(name, fresh(RIDER), split=name) for name in SPLITS])
    assert main(["prepare", str(path), "--features", str(tmp_path), "--out", str(tmp_path / "set")]) == 0
    assert "all 3 3 9 9" in " ".join(capsys.readouterr().out.split())

    listed = readers.read(path).graphs
    [features] = FeatureFiles(tmp_path, listed).features([repeats.merge(listed[0])])
    assert features.box_features.ravel().tolist() == [0, 1, 3]
