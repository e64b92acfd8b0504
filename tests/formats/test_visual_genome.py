import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.formats import completion, readers
from dbiased_jax.formats.options import ReadOptions
from dbiased_jax.formats.readers import visual_genome
from tests.builders import command
from tests.formats import samples
from tests.formats.samples import genome_object, write_json

BOX = [4, 8, 24, 38]


def read(source, **options):
    return readers.read(source, "visual-genome", ReadOptions(**options))


def scene(folder, record, **options):
    graph_set = read(write_json(folder / "relationships.json", [{"image_id": 9} | record]), **options)
    objects, relations = samples.content(graph_set.graphs[0], graph_set.vocabulary)
    return [label for label, _ in objects], relations


def inline(*rows):
    return {"relationships": [{"subject": s, "predicate": p, "object": o} for s, p, o in rows]}


def test_absorbed_objects_become_their_survivor(tmp_path):
    cup, copy = genome_object(1, "cup", BOX), genome_object(7, "table", BOX, merged_object_ids=[8])
    desk = genome_object(2, ["desk", "table"], BOX, merged_object_ids=[7, 2])
    record = inline((cup, "on", copy), (genome_object(8, "top", BOX), "under", cup), (cup, "at", desk))
    assert scene(tmp_path, record) == (["cup", "desk"], [(0, "on", 1), (1, "under", 0), (0, "at", 1)])


def test_objects_that_absorb_each_other_become_one(tmp_path):
    first, second = (genome_object(n, "cup", BOX, merged_object_ids=[3 - n]) for n in (1, 2))
    assert scene(tmp_path, inline((first, "by", second))) == (["cup"], [(0, "by", 0)])


def test_unrelated_objects_come_from_their_own_file(tmp_path):
    cup, desk, lamp = (genome_object(n, [name], BOX) for n, name in enumerate(("cup", "desk", "lamp")))
    write_json(tmp_path / "objects.json", [{"image_id": 9, "objects": [lamp, cup]}])
    assert scene(tmp_path, inline((cup, "on", desk))) == (["lamp", "cup", "desk"], [(1, "on", 2)])


def test_older_files_say_id(tmp_path):
    clean = samples.contents(read(samples.genome_relationships(tmp_path)))
    for path in tmp_path.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b'"image_id"', b'"id"').replace(b'"object_id"', b'"id"'))
    assert samples.contents(read(tmp_path)) == clean


def test_what_names_nothing_is_left_out_and_counted(tmp_path, caplog):
    objects = [genome_object(n, name, BOX) for n, name in enumerate(([], "cup", "?", "desk"))]
    rows = [(1, "on", 3), (1, " ", 3), (1, "in", 2), (5, "at", 1)]
    relations = [{"subject_id": s, "predicate": p, "object_id": o} for s, p, o in rows]
    assert scene(tmp_path, {"objects": objects, "relationships": relations}) == (
        ["cup", "desk"],
        [(0, "on", 1)],
    )
    for counted in ("without a name (2)", "nameless end (2)", "without a predicate (1)"):
        assert counted in caplog.text


def test_aliases_apply_to_plain_names(tmp_path):
    used = [" Cups. ", "mug", "mugs", "beaker", "T-shirt"]
    record = {"objects": [genome_object(n, name, BOX) for n, name in enumerate(used)], "relationships": []}
    (tmp_path / "object_alias.txt").write_text("cup,cups,mug,beaker\r\n\r\nMug, mugs,\nglass,beaker")
    assert scene(tmp_path, record)[0] == ["cup", "cup", "cup", "glass", "tshirt"]
    assert scene(tmp_path, record, settings={"aliases": "false"})[0] == ["cups", *used[1:4], "tshirt"]

    names = write_json(tmp_path / "names", {"objects": ["mug", "Cup", "t-shirt"], "predicates": []})
    assert scene(tmp_path, record, vocabulary=names, drop_unknown=True)[0] == ["Cup", "mug", "Cup", "t-shirt"]
    with pytest.raises(InputError, match=r"lacks 'glass'.*--drop-unknown"):
        scene(tmp_path, record, vocabulary=names)


def test_a_vocabulary_keeps_only_its_own(tmp_path):
    names = write_json(tmp_path / "names", {"objects": ["horse", "person"], "predicates": ["ride", "wear"]})
    graph_set = read(samples.genome_relationships(tmp_path), vocabulary=names, drop_unknown=True)
    assert samples.contents(graph_set)["1"][2] == (samples.RIDER[0][:2], [(0, "ride", 1)])
    assert "2 classes and 1 predicates that the vocabulary lacks" in graph_set.caveats[0]
    with pytest.raises(InputError, match="needs --vocabulary"):
        read(tmp_path, drop_unknown=True)


@pytest.mark.parametrize(("limit", "count"), [("MAX_CLASSES", 4), ("MAX_PREDICATES", 3)])
def test_too_many_names_to_train_on(tmp_path, monkeypatch, capsys, limit, count):
    source = samples.graphs(tmp_path)
    monkeypatch.setattr(completion, limit, count)
    assert command("convert", source, "--split", "test") == 0
    monkeypatch.setattr(completion, limit, count - 1)
    assert command("prepare", source, "--out", tmp_path / "set") == 1
    assert "--keep-classes 150" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"relationships": []}], "record 0: has no image_id"),
        ([{"id": 1, "relationships": []}] * 2, "record 1: the image 1 is listed again"),
        (
            [{"id": 1, "relationships": [{"predicate": "on"}]}],
            r"image 1, relationships\[0\]: needs a subject",
        ),
        ([{"id": 1} | inline(({"x": 1}, "on", {}))], r"image 1, relationships\[0\].subject: .*`y`"),
    ],
)
def test_what_is_refused(tmp_path, records, message):
    with pytest.raises(InputError, match=message):
        read(write_json(tmp_path / "relationships.json", records))


def test_a_large_file_that_is_cut_short_is_not_parsed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(visual_genome, "_MOST_BYTES_SEARCHED", 100)
    path = samples.genome_relationships(tmp_path) / "relationships.json"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="download it again"):
        read(tmp_path)
