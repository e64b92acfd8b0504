import numpy as np
import pytest

from dbiased_jax.formats import readers
from dbiased_jax.formats.options import ReadOptions
from dbiased_jax.formats.readers import custom_prediction
from tests.formats import samples

RESIZED_BOX = np.array([100, 50, 500, 250])


@pytest.mark.parametrize(
    ("size", "resized"), [((640, 480), (800, 600)), ((333, 500), (600, 900)), ((1024, 300), (1000, 293))]
)
def test_boxes_return_to_original_pixels(tmp_path, size, resized):
    samples.write_photo(tmp_path / "a.jpg", size)
    graph_set = readers.read(
        samples.custom_prediction(tmp_path), "custom-prediction", ReadOptions(photos=tmp_path)
    )
    (graph,) = graph_set.graphs
    assert (graph.id, graph.size, graph_set.caveats) == ("a.jpg", size, ())
    np.testing.assert_allclose(graph.boxes[0], RESIZED_BOX * np.tile(np.divide(size, resized), 2), rtol=1e-6)


def test_the_stated_path_is_tried_without_a_photo_folder(tmp_path):
    samples.write_photo(tmp_path / "a.jpg", (400, 300))
    info = samples.custom_prediction(tmp_path) / "custom_data_info.json"
    samples.edit_json(info, lambda value: value.update(idx_to_files=[str(tmp_path / "a.jpg")]))
    np.testing.assert_array_equal(
        readers.read(tmp_path, "custom-prediction").graphs[0].boxes[0], RESIZED_BOX / 2
    )


def test_a_missing_photo_is_said_clearly(tmp_path, caplog):
    (graph,) = readers.read(samples.custom_prediction(tmp_path), "custom-prediction").graphs
    assert (graph.size, graph.boxes[0].tolist()) == (None, RESIZED_BOX.tolist())
    assert "boxes stay in pixels of the resized image" in caplog.text


def test_each_pairs_best_and_the_images_best_triplets_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(custom_prediction, "UNCONSTRAINED_TRIPLETS", 3)
    (graph,) = readers.read(samples.custom_prediction(tmp_path), "custom-prediction").graphs
    assert graph.relations.tolist() == [[0, 1, 2], [1, 0, 1], [0, 1, 1]]
    assert (graph.relation_scores.tolist(), graph.object_scores.tolist()) == ([0.5, 0.25, 0.25], [0.75, 0.5])
