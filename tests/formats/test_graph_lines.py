import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import SceneGraph, Vocabulary
from dbiased_jax.formats import graph_lines
from tests.formats import samples
from tests.formats.samples import HAT, RIDER, line, write_lines

VOCABULARY = Vocabulary(tuple(samples.CLASSES), tuple(samples.PREDICATES))


def test_a_record_is_written_as_it_was_read(tmp_path):
    record = line("park/17.jpg", width=640, height=480, split="val", photo="a/17.png")
    record["objects"][0].update(box=[0.1, 2.7, 30.33, 40], score=0.93)
    record["relations"][0]["score"] = 0.81
    file = io.StringIO()

    graph_lines.write(graph_lines.stream(write_lines(tmp_path / "g", [record]), VOCABULARY), VOCABULARY, file)

    record["objects"][1]["score"] = 1
    assert json.loads(file.getvalue()) == record


@given(st.lists(st.floats(0, 1, width=32), min_size=1))
def test_float32_survives_exactly(values):
    # The shortest decimal of the first value reads back as its neighbour when it passes through a float64.
    scores = np.array([np.uint32(0x15AE43FD).view(np.float32), *values], np.float32)
    boxes = np.tile(scores[:, None] * np.float32(999), 4)
    graph = SceneGraph(
        "a", boxes, np.ones(len(scores), np.int32), np.zeros((0, 3), np.int32), object_scores=scores
    )

    objects = json.loads(json.dumps(graph_lines.to_record(graph, VOCABULARY)))["objects"]

    np.testing.assert_array_equal(np.array([entry["score"] for entry in objects], np.float32), scores)
    np.testing.assert_array_equal(np.array([entry["box"] for entry in objects], np.float32), boxes)


def test_only_id_and_objects_are_needed(tmp_path):
    (graph,) = graph_lines.stream(write_lines(tmp_path / "g", [{"id": 17, "objects": []}]), VOCABULARY)
    assert (graph.id, graph.size, graph.split, graph.object_scores) == ("17", None, None, None)
    assert (graph.boxes.shape, graph.relations.shape) == ((0, 4), (0, 3))


def test_spellings_that_mean_the_same(tmp_path):
    record = line("a", split="Validation", width="512", height=256.0)
    record["objects"][1].update(label=" cafe\u0301\xa0table", box=["32", "64.0", 256, 192])
    record["relations"][0].update(subject="0", object=1.0)
    assert samples.contents(graph_lines.read(write_lines(tmp_path / "g", [record]))) == {
        "a": ("val", (512, 256), HAT)
    }


def test_the_inferred_vocabulary_ignores_line_order(tmp_path):
    for records in ([line("a", RIDER), line("b")], [line("b"), line("a", RIDER)]):
        assert graph_lines.read(write_lines(tmp_path / "g", records)).vocabulary == VOCABULARY


def test_an_unknown_name_is_reported_once_and_ends_the_stream(tmp_path):
    typo = ([("Horses", [0, 0, 9, 9])], [])
    stream = graph_lines.stream(
        write_lines(tmp_path / "g", [line("a"), line("b", typo), line("c", typo), line("d")]), VOCABULARY
    )

    assert next(stream).id == "a"
    with pytest.raises(
        InputError, match=r"^\S+, line 2, objects\[0\].label: 'Horses' .* Did you mean 'horse'\?$"
    ):
        next(stream)


def test_on_unknown_supplies_ids(tmp_path):
    path = write_lines(tmp_path / "g", [line("a", ([("cup", [0, 0, 9, 9]), HAT[0][0]], [(0, "by", 1)]))])
    ids = {("object", "cup"): 50, ("predicate", "by"): 60}

    (graph,) = graph_lines.stream(path, VOCABULARY, lambda kind, name: ids[kind, name])

    assert (graph.labels.tolist(), graph.relations.tolist()) == ([50, 4], [[0, 1, 60]])


@pytest.mark.parametrize("text", [json.dumps([line("a")]), json.dumps(line("a"), indent=2)])
def test_a_json_document_is_named_as_the_cause(tmp_path, text):
    (tmp_path / "g").write_text(text)
    with pytest.raises(InputError, match="one whole object per line"):
        graph_lines.read(tmp_path / "g")


def test_half_a_surrogate_pair_is_refused_where_it_stands(tmp_path):
    (tmp_path / "g").write_text('{"id": "\\ud83d\\ude00", "objects": [], "extra": NaN}')
    assert graph_lines.read(tmp_path / "g").graphs[0].id == "😀"
    (tmp_path / "g").write_text('{"id": "\\ud83d", "objects": [], "extra": NaN}')
    with pytest.raises(InputError, match=r"line 1: not valid JSON.*surrogates"):
        graph_lines.read(tmp_path / "g")
