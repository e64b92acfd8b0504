import io
import json
import sys

import pytest

from dbiased_jax.cli.main import main
from dbiased_jax.files.output import open_output
from tests.formats import samples


def convert(*arguments):
    return main(["convert", *map(str, arguments)])


def test_lines_go_to_standard_output_and_the_summary_beside_them(tmp_path, capsys):
    assert convert(samples.psg(tmp_path), "--format", "psg", "--protocol", "open-images") == 0
    captured = capsys.readouterr()
    assert [json.loads(line)["id"] for line in captured.out.splitlines()] == ["1", "2", "3"]
    assert "4 object classes, 3 predicates, scored by the open-images protocol" in captured.err


def test_standard_output_is_utf8_in_any_locale(tmp_path, monkeypatch):
    raw = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(raw, "ascii", write_through=True))
    assert convert(samples.graphs(tmp_path)) == 0
    assert "帽子" in raw.getvalue().decode()


def test_one_split_and_the_whole_vocabulary(tmp_path, capsys):
    out, names = tmp_path / "new/test.jsonl", tmp_path / "names.json"
    assert convert(samples.graphs(tmp_path), "--split", "test", "--out", out, "--save-vocabulary", names) == 0
    assert [json.loads(line)["id"] for line in out.read_bytes().splitlines()] == ["b", "c"]
    assert json.loads(names.read_bytes()) == {"objects": samples.CLASSES, "predicates": samples.PREDICATES}
    assert "4 object classes" in capsys.readouterr().out


def test_an_existing_file_is_replaced_only_when_asked(tmp_path, capsys):
    source, out = samples.graphs(tmp_path), tmp_path / "out"
    out.write_text("mine")
    assert convert(source, "--out", out) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert out.read_text() == "mine"
    assert convert(source, "--out", out, "--overwrite") == 0
    assert len(out.read_bytes().splitlines()) == 3


def test_bad_input_writes_nothing(tmp_path):
    source = samples.write_lines(tmp_path / "g", [samples.line("a")] * 2)
    assert convert(source, "--out", tmp_path / "out") == 1
    assert list(tmp_path.iterdir()) == [source]


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    out = tmp_path / "out"
    out.write_text("old")
    with pytest.raises(KeyboardInterrupt), open_output(out, overwrite=True) as file:
        file.write("half")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "old")


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    assert convert(samples.graphs(tmp_path), "--out", tmp_path / "link") == 0
    assert (tmp_path / "link").is_symlink() and len((tmp_path / "real").read_bytes().splitlines()) == 3


@pytest.mark.parametrize("images", [5, 500])
def test_a_full_disk_names_the_file_and_leaves_none(tmp_path, capsys, images):
    resource = pytest.importorskip("resource")
    source = samples.write_lines(tmp_path / "g", [samples.line(index) for index in range(images)])
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, earlier[1]))
    try:
        status = convert(source, "--out", tmp_path / "lines", "--save-vocabulary", tmp_path / "names")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)
    assert status == 1 and str(tmp_path / "lines") in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [source]
