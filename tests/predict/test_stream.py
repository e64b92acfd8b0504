"""`Predictor.stream`, and the types of what it gives."""

import itertools

import jax
import msgspec
import numpy as np
import pytest
from PIL import Image

from dbiased_jax import GraphLine, GraphObject, GraphRelation, InputError, Predictor
from dbiased_jax.models.pair_networks.base import PAIR_NETWORKS
from dbiased_jax.models.pair_networks.gated import GatedPairs
from tests.builders import command, random_boxes, read_lines, write_lines
from tests.deployment.made_models import run_of, save_model


@pytest.fixture(scope="module")
def predictor():
    return Predictor()


def line_of(number, count=None):
    boxes = random_boxes(number % 12 if count is None else count, np.random.default_rng(number)).tolist()
    objects = [{"label": ("person", "hat", "horse")[row % 3], "box": box} for row, box in enumerate(boxes)]
    return {"id": f"image {number}", "width": 100, "height": 100, "objects": objects}


def scores_of(line):
    return {(each["subject"], each["predicate"], each["object"]): each["score"] for each in line["relations"]}


def test_a_stream_gives_the_graphs_of_single_calls_and_of_the_command(predictor, tmp_path):
    lines = [line_of(number) for number in range(40)]
    streamed = list(predictor.stream(lines))
    assert [line["id"] for line in streamed] == [line["id"] for line in lines]
    for line, found in zip(lines, streamed, strict=True):
        alone = predictor(objects=line["objects"], size=(100, 100))
        assert found["objects"] == alone["objects"]
        assert scores_of(found) == pytest.approx(scores_of(alone), abs=1e-5)
    assert command("predict", write_lines(tmp_path / "in", lines), "--out", tmp_path / "out") == 0
    assert read_lines(tmp_path / "out") == streamed


def test_an_endless_source_is_read_only_a_few_batches_ahead(predictor):
    numbers = itertools.count()
    stream = predictor.stream(map(line_of, numbers))
    assert next(numbers) == 0
    assert len(list(itertools.islice(stream, 300))) == 300
    assert next(numbers) <= 302 + 3 * predictor.run.config.evaluate.batch_size


def test_other_box_counts_compile_nothing(predictor, caplog):
    list(predictor.stream(map(line_of, range(40))))
    predictor(objects=line_of(3)["objects"])
    with jax.log_compiles():
        for count in range(2, 40, 5):
            predictor(objects=line_of(0, count)["objects"])
            list(predictor.stream(line_of(number, count) for number in range(3)))
        assert "Compiling" not in caplog.text
        jax.jit(lambda value: value + 1)(0)
    assert "Compiling" in caplog.text


def test_each_image_gets_its_own_kind_of_graph_and_an_id(predictor, tmp_path):
    Image.new("RGB", (100, 100)).save(path := tmp_path / "a.png")
    boxes = {"objects": line_of(5)["objects"]}
    images = [boxes | {"photo": path}, boxes, boxes | {"photo": np.zeros((100, 100, 3), np.uint8)}]
    found = [(line["id"], line.get("cut", False)) for line in predictor.stream(images)]
    assert found == [(path.as_posix(), True), ("1", False), ("2", True)]


def test_a_bad_image_is_named_after_all_earlier_lines(predictor):
    found = []
    with pytest.raises(InputError, match="image 'empty': give a photo, objects, or both"):
        for line in predictor.stream([*map(line_of, range(30)), {"id": "empty"}, line_of(31)]):
            found.append(line)
    assert len(found) == 30


@pytest.mark.parametrize(
    "image", ["a.jpg", line_of(2), np.zeros((9, 9, 3), np.uint8), Image.new("L", (9, 9))]
)
def test_one_image_is_not_taken_for_many(predictor, image):
    with pytest.raises(InputError, match="Put this one in a list"):
        list(predictor.stream(image))


def test_the_types_name_every_key(predictor):
    [line] = predictor.stream([line_of(3) | {"split": "val", "ignore_exif": True}], top_k=2, embeddings=True)
    assert line.keys() | {"photo", "video", "frame", "time", "ended"} == GraphLine.__annotations__.keys()
    assert line["objects"][0].keys() | {"track"} == GraphObject.__annotations__.keys()
    assert line["relations"][0].keys() | {"since"} == GraphRelation.__annotations__.keys()
    assert msgspec.convert(line, GraphLine).keys() == line.keys()


@pytest.mark.usefixtures("quick_compilation")
def test_embeddings_of_a_network_that_sees_all_pairs_do_not_depend_on_the_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(PAIR_NETWORKS, "_parts", dict(PAIR_NETWORKS))

    @PAIR_NETWORKS.register("messages")
    class Messages(GatedPairs):
        sees_all_pairs = True

        def per_pair(self, prepared, union, batch, pairs, train):
            [own] = super().per_pair(prepared, union, batch, pairs, train)
            return (own + (own * pairs.mask[:, None]).sum(axis=0),)

    predictor = Predictor(save_model(tmp_path / "run", run_of("mlp", model__pair_network="messages")))
    few, whole = (
        predictor(objects=line_of(5)["objects"], full=True, top_k=top_k, embeddings=True)["relations"]
        for top_k in (3, 100)
    )
    for cut, uncut in zip(few, whole[:3], strict=True):
        np.testing.assert_allclose(cut["embedding"], uncut["embedding"], atol=1e-5)
    assert len({each["embedding"].tobytes() for each in whole}) == len(whole) == 20
