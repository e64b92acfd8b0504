"""What holds for every format."""

import itertools
import subprocess
import sys

import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.formats import graph_lines, readers, vocabulary_file
from dbiased_jax.formats.options import ReadOptions
from tests.formats import samples
from tests.formats.samples import EMPTY, FORMAT_OF, HAT, RIDER, contents

every_sample = pytest.mark.parametrize("sample", FORMAT_OF)


@pytest.mark.parametrize(
    ("sample", "ids", "held_out"),
    [
        (samples.graphs, ("a", "b", "c"), "test"),
        (samples.vrd, ("a.jpg", "b.jpg", "c.png"), "test"),
        (samples.vg150, ("1591", "1593", "1594"), "test"),
        (samples.open_images_json, ("a", "b", "c"), "test"),
        (samples.coco_rel_annotations, ("1", "2", "3"), "test"),
        (samples.coco_rel_json, ("1", "2", "3"), "test"),
        (samples.psg, ("1", "2", "3"), "test"),
        (samples.gqa, ("1", "2", "3"), "val"),
        (samples.gqa200, ("1.jpg", "2.jpg", "3.jpg"), "test"),
        (samples.label_studio, ("a.jpg", "b.jpg", "c.jpg"), None),
        (samples.sgdet_annotate, ("a.jpg", "b.jpg", "c.jpg"), None),
        (samples.genome_relationships, ("1", "2", "3"), None),
        (samples.genome_scene_graphs, ("1", "2", "3"), None),
    ],
)
def test_every_format_gives_the_same_scenes(tmp_path, sample, ids, held_out):
    graph_set = readers.read(sample(tmp_path), FORMAT_OF[sample])

    assert graph_set.vocabulary == Vocabulary(tuple(samples.CLASSES), tuple(samples.PREDICATES))
    assert contents(graph_set) == {
        ids[0]: (held_out and "train", (512, 256), RIDER),
        ids[1]: (held_out, (512, 256), HAT),
        ids[2]: (held_out, (512, 256), EMPTY),
    }
    assert graph_set.protocol == ("open-images" if sample is samples.open_images_json else "vg")


@every_sample
def test_round_trip_through_graph_lines(tmp_path, sample):
    first = readers.read(sample(tmp_path), FORMAT_OF[sample])
    with (tmp_path / "out.jsonl").open("w", encoding="utf-8") as file:
        graph_lines.write(first.graphs, first.vocabulary, file)
    with (tmp_path / "names.json").open("w", encoding="utf-8") as file:
        vocabulary_file.write(first.vocabulary, file)

    second = readers.read(tmp_path / "out.jsonl", options=ReadOptions(vocabulary=tmp_path / "names.json"))

    assert second.vocabulary == first.vocabulary
    assert contents(second) == contents(first)
    assert [graph.photo for graph in second.graphs] == [graph.photo for graph in first.graphs]


@every_sample
def test_byte_order_mark_windows_line_ends_and_blank_lines(tmp_path, sample):
    source = sample(tmp_path)
    clean = contents(readers.read(source, FORMAT_OF[sample]))
    for path in [*tmp_path.rglob("*.json*"), *tmp_path.rglob("*.csv")]:
        path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n \r\n") + b"\r\n")

    assert contents(readers.read(source, FORMAT_OF[sample])) == clean


@every_sample
def test_files_of_another_format_are_refused(tmp_path, sample):
    sample(tmp_path)
    sources = [tmp_path, *(path for path in tmp_path.rglob("*") if path.is_file())]
    for source, other in itertools.product(sources, set(readers.FORMATS) - {FORMAT_OF[sample]}):
        with pytest.raises(InputError, match=tmp_path.name):
            readers.read(source, other)


def test_utf16_is_named_as_the_cause(tmp_path):
    path = samples.graphs(tmp_path)
    path.write_text(path.read_text(encoding="utf-8"), encoding="utf-16")
    with pytest.raises(InputError, match="save it as UTF-8"):
        readers.read(path)


def test_reading_needs_neither_jax_nor_tensorflow():
    script = (
        "import sys, dbiased_jax.cli.convert, dbiased_jax.formats.detections;"
        "assert not {'jax', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_keeping_the_commonest_renumbers_relations(tmp_path):
    objects = [
        ("cat", [0, 0, 5, 5]),
        ("dog", [1, 1, 6, 6]),
        ("ant", [2, 2, 7, 7]),
        ("ant", [3, 3, 8, 8]),
        ("dog", [4, 4, 9, 9]),
    ]
    relations = [(0, "by", 1)] * 5 + [(1, "left of", 2)] * 3 + [(4, "on", 3), (1, "on", 2), (2, "at", 3)]
    # Cats are common only in the test split, which has no say.
    cats = samples.line("t", ([objects[0]] * 9, []), split="test")
    path = samples.write_lines(tmp_path / "g", [samples.line("a", (objects, relations), split="train"), cats])

    options = ReadOptions(keep_classes=2, keep_predicates=1, drop_predicates=("left of",))
    graph_set = readers.read(path, options=options)

    assert graph_set.vocabulary == Vocabulary(("ant", "dog"), ("on",))
    assert contents(graph_set)["a"][2] == (objects[1:], [(3, "on", 2), (0, "on", 1)])
    assert graph_set.caveats == ("Only 2 of 3 classes and 1 of 4 predicates are kept.",)


def test_a_vocabulary_file_sets_the_ids(tmp_path):
    names = {
        "objects": ["__background__", "spare", *samples.CLASSES[::-1]],
        "predicates": ["wear", "on", "ride"],
    }
    options = ReadOptions(vocabulary=samples.write_json(tmp_path / "names.json", names))

    graph_set = readers.read(samples.psg(tmp_path), "psg", options)

    assert graph_set.graphs[0].labels.tolist() == [3, 4, 2]
    assert graph_set.graphs[0].relations[:, 2].tolist() == [3, 1, 2]


@pytest.mark.parametrize(
    ("predicates", "message"),
    [
        (["on", "ride", "wears"], "lacks 'wear'.*Did you mean 'wears'"),
        (["on", "on "], "'on' is listed 2 times"),
    ],
)
def test_a_wrong_vocabulary_file_is_refused(tmp_path, predicates, message):
    path = samples.write_json(tmp_path / "names.json", {"objects": samples.CLASSES, "predicates": predicates})
    with pytest.raises(InputError, match=message):
        readers.read(samples.graphs(tmp_path), options=ReadOptions(vocabulary=path))


def test_classes_that_share_a_name_stay_apart(tmp_path):
    samples.write_json(samples.vrd(tmp_path) / "objects.json", ["bat", "horse", "person", "bat"])
    assert readers.read(tmp_path, "vrd").vocabulary.objects == ("bat", "horse", "person", "bat #4")
