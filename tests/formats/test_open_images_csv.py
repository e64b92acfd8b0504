import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.formats import readers
from dbiased_jax.formats.options import ReadOptions
from tests.formats import samples
from tests.formats.samples import CSV_HEADER, CSV_TRAIN, contents


def read_train(folder, text):
    path = samples.open_images_csv(folder) / "oidv6-train-annotations-vrd.csv"
    path.write_text(text, encoding="utf-8")
    return readers.read(path, "open-images")


def each_row(change):
    return "".join(change(row.split(",")) + "\n" for row in CSV_TRAIN.splitlines())


def test_fractions_take_the_stored_size_of_the_photo(tmp_path):
    samples.write_photo(tmp_path / "train/a.jpg")
    samples.write_photo(tmp_path / "test/b.jpg", (512, 256), orientation=6)

    graph_set = readers.read(samples.open_images_csv(tmp_path), "open-images", ReadOptions(photos=tmp_path))

    assert contents(graph_set) == {
        "a": ("train", (512, 256), samples.RIDER),
        "b": ("test", (512, 256), samples.HAT),
    }
    assert graph_set.protocol == "open-images"
    assert not any("canvas" in caveat for caveat in graph_set.caveats)


def test_without_photos_images_lie_on_a_canvas(tmp_path):
    graph_set = readers.read(samples.open_images_csv(tmp_path), "open-images")
    _, size, (objects, _) = contents(graph_set)["b"]
    assert (size, objects[1]) == ((1024, 1024), ("café table", [64, 256, 512, 768]))
    assert "2 of the images lie on a 1024 × 1024 canvas" in graph_set.caveats[1]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(each_row(";".join).replace(".", ","), id="semicolons and decimal commas"),
        pytest.param(
            each_row(lambda cells: ",".join(f'"{cell}"' for cell in cells)).replace(".", ","), id="quotes"
        ),
        pytest.param(each_row("\t".join), id="tabs"),
        pytest.param(each_row(" , ".join), id="spaces"),
        pytest.param(each_row(lambda cells: ",".join(["note", *cells[::-1]])), id="reordered columns"),
        pytest.param(CSV_TRAIN.replace(CSV_HEADER, CSV_HEADER.upper()), id="header case"),
        pytest.param("Relations; exported 2024\n,,,\n" + CSV_TRAIN + ",,,,\n", id="title and empty rows"),
        pytest.param(CSV_TRAIN + CSV_HEADER, id="joined files"),
    ],
)
def test_spreadsheet_variants_give_the_clean_result(tmp_path, text):
    assert contents(read_train(tmp_path, text)) == contents(read_train(tmp_path, CSV_TRAIN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV_TRAIN.replace(".", ","), "line 2: 20 cells, but the header has 12.*decimal comma"),
        (CSV_TRAIN.replace("XMax2", "Right"), "no header with the columns XMax2\\."),
        (CSV_TRAIN.replace("0.3125", "160"), "line 4, XMax2: '160' is no fraction"),
        (CSV_TRAIN.replace("0.3125", "NaN"), "line 4, XMax2: 'NaN' is no fraction"),
        (CSV_TRAIN.replace("0.3125", "0.1"), "line 4, XMin2 and XMax2: inverted"),
        (CSV_TRAIN.replace("/m/0c_1", "/m/0z"), "line 4, LabelName2: /m/0z is in no"),
        (CSV_TRAIN.replace("wear", ""), "line 4, RelationshipLabel: empty"),
        (CSV_TRAIN.replace("\na,", "\n1.23457E+15,"), "a spreadsheet has rounded it"),
    ],
    ids=lambda value: value[-20:],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_train(tmp_path, text)


def test_a_name_table_with_a_header_and_a_shared_name(tmp_path):
    table = "DisplayName;LabelName\nBat;/m/0p\nBat;/m/0h\nHat, red;/m/0c_1\nTable;/m/0t\n"
    (samples.open_images_csv(tmp_path) / "class-descriptions-boxable.csv").write_text(table)
    assert readers.read(tmp_path, "open-images").vocabulary.objects == (
        "Bat",
        "Bat (/m/0h)",
        "Hat, red",
        "Table",
    )
