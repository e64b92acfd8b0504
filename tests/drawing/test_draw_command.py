from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dbiased_jax.drawing.picture import MARGIN
from tests.builders import command
from tests.formats import samples
from tests.formats.samples import line, write_lines, write_photo


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def draw(words):
    return command("draw", *words.split())


def drawn():
    return sorted(path.name for path in Path("out").glob("*"))


@pytest.mark.parametrize("ignore_exif", [False, True])
def test_the_photo_lies_as_its_boxes_do(ignore_exif):
    exif = Image.Exif()
    exif[0x0112] = 3
    Path("photos").mkdir()
    Image.linear_gradient("L").resize((512, 256)).save("photos/a.jpg", exif=exif)
    write_lines(Path("lines"), [line("a.jpg", ignore_exif=ignore_exif)])
    assert draw("lines --photos photos --out out") == 0
    with Image.open("out/a.png") as picture:
        top, bottom = np.asarray(picture)[[MARGIN + 5, MARGIN + 395], MARGIN + 790, 0]
    assert (top < 20 and bottom > 235) if ignore_exif else (top > 235 and bottom < 20)


def test_bad_photos_are_named_and_the_others_drawn(capsys):
    ids = ["missing.jpg", "damaged.jpg", "square.jpg", "good.jpg"]
    write_lines(Path("lines"), [line(id_, width=512, height=256) for id_ in ids])
    write_photo(Path("photos/square.jpg"), (300, 300))
    write_photo(Path("photos/deep/good.jpg"), (256, 128))
    Path("photos/damaged.jpg").write_text("no photo")
    assert draw("lines --photos photos --out out") == 1
    message = capsys.readouterr().err
    assert all(f"Skipped image {id_!r}" in message for id_ in ids[:3])
    assert drawn() == ["good.png"]


def test_any_format_is_drawn_also_without_photos():
    assert draw(f"{samples.label_studio(Path())} --format label-studio --out out --limit 2") == 0
    assert drawn() == ["a.png", "b.png"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--photos photos --out photos --overwrite", "would replace the input"),
        ("--out photos --overwrite", "no drawing of ours"),
        ("--out photos", "pass --overwrite"),
        ("--out photos/a.png", "Name a folder"),
        ("--out out --limit 0", "at least 1"),
    ],
)
def test_no_photo_is_replaced(capsys, words, message):
    write_lines(Path("lines"), [line("a.png")])
    write_photo(Path("photos/a.png"))
    before = Path("photos/a.png").read_bytes()
    assert draw(f"lines {words}") == 1
    assert message in capsys.readouterr().err and Path("photos/a.png").read_bytes() == before
