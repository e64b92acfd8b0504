"""All spellings of a name mean one class, and a misspelt field never loses its data."""

import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.formats import detections, graph_lines, readers
from dbiased_jax.formats.options import ReadOptions
from tests.formats import samples
from tests.formats.mutations import get
from tests.formats.samples import FORMAT_OF, line, write_json, write_lines


def scenes(path, *predicates, label="cup"):
    objects = [(label, [0, 0, 9, 9]), ("desk", [0, 5, 30, 30])]
    return write_lines(path, [line(i, (objects, [(0, name, 1)])) for i, name in enumerate(predicates)])


def predicate_ids(graphs):
    return [int(graph.relations[0, 2]) for graph in graphs]


def with_vocabulary(folder, objects, predicates):
    return ReadOptions(
        vocabulary=write_json(folder / "names", {"objects": objects, "predicates": predicates})
    )


@pytest.mark.parametrize("step", [1, -1])
def test_spellings_give_the_vocabulary_of_a_clean_file(tmp_path, step):
    used = ["ON", "on", "NEXT_TO", "Next-to", "next_to", "next to"]
    graph_set = readers.read(scenes(tmp_path / "g", *used[::step]))
    assert graph_set.vocabulary.predicates == ("next to", "on")
    assert predicate_ids(graph_set.graphs)[::step] == [2, 2, 1, 1, 1, 1]


def test_a_consistent_spelling_is_kept_and_does_not_change_the_ids(tmp_path):
    vocabulary = readers.read(scenes(tmp_path / "g", "holding_hands", "On", label="Person")).vocabulary
    assert vocabulary == Vocabulary(("desk", "Person"), ("holding_hands", "On"))


@pytest.mark.parametrize(
    ("sample", "name", "old", "new"),
    [
        (samples.gqa, "val_sceneGraphs.json", '"on"', '"ON"'),
        (samples.open_images_csv, "oidv6-test-annotations-vrd.csv", ",on", ",On"),
        (samples.coco_rel_annotations, "test/_annotations.coco.json", '"on"', '"ON"'),
        (samples.coco_rel_json, "test.json", "café table", "CAFÉ_TABLE"),
    ],
)
def test_spellings_in_other_formats(tmp_path, sample, name, old, new):
    clean = readers.read(sample(tmp_path), FORMAT_OF[sample])
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(old.encode(), new.encode()))
    graph_set = readers.read(tmp_path, FORMAT_OF[sample])
    assert (graph_set.vocabulary, samples.contents(graph_set)) == (clean.vocabulary, samples.contents(clean))


def test_a_vocabulary_finds_spellings_and_tells_its_own_apart(tmp_path):
    options = with_vocabulary(tmp_path, ["Desk", "Cup"], ["on", "ON", "next_to"])
    graph_set = readers.read(scenes(tmp_path / "g", "ON", "on", "Next to"), options=options)
    assert predicate_ids(graph_set.graphs) == [2, 1, 3]
    assert predicate_ids(graph_lines.stream(tmp_path / "g", graph_set.vocabulary)) == [2, 1, 3]

    scenes(tmp_path / "g", "On")
    with pytest.raises(InputError, match="Did you mean 'on' or 'ON'"):
        readers.read(tmp_path / "g", options=options)
    with pytest.raises(InputError, match="Did you mean 'on' or 'ON'"):
        list(graph_lines.stream(tmp_path / "g", graph_set.vocabulary))


def test_a_list_of_names_finds_a_vocabulary_in_another_spelling(tmp_path):
    options = with_vocabulary(tmp_path, samples.CLASSES, ["WEAR", "Ride", "on"])
    assert readers.read(samples.psg(tmp_path), "psg", options).graphs[0].relations[:, 2].tolist() == [2, 1, 3]

    samples.edit_json(
        tmp_path / "psg.json", lambda value: value.update(predicate_classes=["on", "ON", "wear"])
    )
    assert readers.read(tmp_path, "psg").vocabulary.predicates == ("on", "ON", "wear")
    with pytest.raises(InputError, match="lacks 'ON'"):
        readers.read(tmp_path, "psg", options)


def test_a_predicate_is_dropped_in_any_spelling(tmp_path):
    path = scenes(tmp_path / "g", "next to", "NEXT_TO", "on")
    assert readers.read(path, options=ReadOptions(drop_predicates=("Next-To",))).vocabulary.predicates == (
        "on",
    )


def test_detections_take_the_spelling_of_the_set(tmp_path):
    path = write_lines(tmp_path / "found", [line("a", ([("Café_Table", [0, 0, 9, 9])], []))])
    assert detections.read(path, readers.read(samples.graphs(tmp_path)))[0] == ("café table",)


EDGE = [{"subject": 0, "predicate": "on", "object": 1}]


def third_line_with(path, place, key, value):
    record = line("c")
    get(record, place)[key] = value
    if isinstance(value, list):
        del record["relations"]
    return write_lines(path, [line("a"), line("b", camera="left"), record])


@pytest.mark.parametrize(
    ("place", "key", "value", "meant"),
    [
        ((), "relationships", EDGE, "relations"),
        ((), "realtions", [[0, 1, "on"]], "relations"),
        ((), "facts", EDGE, "relations"),
        ((), "Split", "test", "split"),
        ((), "subset", "valid", "split"),
        ((), "image_width", 640, "width"),
        ((), "Photo", "c.jpg", "photo"),
        ((), "ignoreExif", True, "ignore_exif"),
        (("objects", 1), "confidence", 0.5, "score"),
        (("objects", 1), "relations", EDGE, "relations"),
        (("relations", 0), "socre", "0.5", "score"),
    ],
)
def test_a_misspelt_field_is_refused_on_any_line(tmp_path, place, key, value, meant):
    with pytest.raises(InputError, match=f"line 3, .*{key}: .*{meant}"):
        readers.read(third_line_with(tmp_path / "g", place, key, value))


@pytest.mark.parametrize(
    ("place", "key", "value"),
    [
        ((), "weight", 2.0),
        ((), "source", "test"),
        ((), "set", "kitchen"),
        ((), "relationships", None),
        (("objects", 1), "store", "corner shop"),
        (("objects", 1), "width", 9),
        (("relations", 0), "id", 7),
    ],
)
def test_a_foreign_field_is_allowed(tmp_path, place, key, value):
    graph_set = readers.read(third_line_with(tmp_path / "g", place, key, value))
    assert samples.contents(graph_set)["c"] == (None, None, samples.HAT)


@pytest.mark.parametrize(
    ("sample", "name", "place", "old", "new"),
    [
        (samples.gqa, "train_sceneGraphs.json", ("1", "objects", "4"), "relations", "relationships"),
        (samples.coco_rel_json, "rel.json", (), "test", "Test"),
    ],
)
def test_misspelt_relations_in_other_formats(tmp_path, sample, name, place, old, new):
    def rename(value):
        get(value, place)[new] = get(value, place).pop(old)

    samples.edit_json(sample(tmp_path) / name, rename)
    with pytest.raises(InputError, match=f"{name}.*'{old}'"):
        readers.read(tmp_path, FORMAT_OF[sample])
