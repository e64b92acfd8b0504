"""A format from a user's own file works as a built-in one does."""

import json
import subprocess
import sys

import pytest

from dbiased_jax.cli.main import main
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.formats.readers.base import FORMATS
from tests import doc_pages
from tests.formats import samples

ROWS = [
    {"photo": f"{n}.jpg", "boxes": [[n, 0, 9, 20], [30, n, 9 + n, 9]], "labels": [0, 1], "links": [[0, 1, 0]]}
    for n in range(0, 400, 20)
]
MINE = "sets/shop.json --plugin my_format.py --format mine"


def command(words):
    return main(words.split())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Holds the plug-in that the docs show, and a set in its format."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(FORMATS, "_parts", dict(FORMATS))
    [plugin] = [text for _, text in doc_pages.blocks("docs/formats.md") if text.startswith("# my_format.py")]
    (tmp_path / "my_format.py").write_text(plugin)
    samples.write_json(tmp_path / "sets/shop.json", ROWS)
    samples.write_json(tmp_path / "sets/names.json", {"objects": ["cup", "desk"], "predicates": ["on"]})
    return tmp_path


@pytest.mark.parametrize(
    ("setting", "box"), [("", [30, 0, 39, 9]), ("--format-setting scale=2", [60, 0, 78, 18])]
)
def test_convert_reads_it_with_its_setting(capsys, setting, box):
    assert command(f"convert {MINE} {setting}") == 0
    first = json.loads(capsys.readouterr().out.splitlines()[0])
    assert first["objects"][1] == {"label": "desk", "box": box}
    assert first["relations"] == [{"subject": 0, "predicate": "on", "object": 1}]


def test_prepare_reads_it(folder):
    assert command(f"prepare {MINE} --out set") == 0
    assert PreparedSet(folder / "set").vocabulary.objects == ("cup", "desk")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("convert sets --format mine", "no format 'mine'. Choose from coco, custom-prediction, gqa"),
        ("prepare sets --format vdr", "vrd, or name the file that registers it with --plugin"),
        (f"convert {MINE} --format-setting scale=big", "Expected `float`, got `str`"),
        (f"convert {MINE} --format-setting size=2", "`size`. The settings of mine are: scale."),
        ("convert sets --format vrd --format-setting scale=2", "The settings of vrd are: none."),
        (f"convert {MINE} --out sets/names.json --overwrite", "would replace the input sets/names.json"),
    ],
)
def test_what_is_refused(capsys, words, message):
    assert command(words) == 1
    assert message in capsys.readouterr().err


def test_its_images_pass_the_one_validation(folder, capsys):
    samples.write_json(folder / "sets/shop.json", [ROWS[0] | {"labels": [0, 2]}, ROWS[0]])
    assert command(f"convert {MINE}") == 1
    message = capsys.readouterr().err
    assert "shop.json, record 0, label 1: 2 is out of range" in message
    assert "record 1, id: '0.jpg' is already used" in message


def test_the_help_lists_the_built_in_formats(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    with pytest.raises(SystemExit):
        command("convert --help")
    assert ", ".join(sorted(set(samples.FORMAT_OF.values()))) in capsys.readouterr().out


def test_predict_starts_without_the_readers():
    script = "import sys, dbiased_jax.cli.main, dbiased_jax.cli.predict; assert 'h5py' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=doc_pages.ROOT)
