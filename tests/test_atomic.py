"""Files and folders appear whole or not at all."""

import errno

import pytest

from dbiased_jax.files import atomic


def test_a_file_is_replaced_only_at_the_end(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with atomic.write_file(path, text=True) as file:
        file.write("é\n")
        file.flush()
        assert path.read_text() == "old"
    assert path.read_bytes() == "é\n".encode() and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.ENOSPC, "No space"), "No space: '.*a.bin'"),
        (OSError(errno.ENOENT, "No such file", "input.jpg"), "No such file: 'input.jpg'"),
        (OSError("truncated photo"), "^truncated photo$"),
        (KeyboardInterrupt("stop"), "stop"),
    ],
)
def test_a_failure_keeps_the_old_file_and_names_the_right_one(tmp_path, error, message):
    path = tmp_path / "a.bin"
    path.write_bytes(b"old")
    with pytest.raises(type(error), match=message), atomic.write_file(path) as file:
        file.write(b"new")
        raise error
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]


def test_a_missing_folder_is_named_by_the_path_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"a\.bin'$"), atomic.write_file(tmp_path / "missing/a.bin"):
        pass


def test_a_folder_is_published_with_all_that_it_holds(tmp_path):
    built = tmp_path / "built"
    (built / "inner").mkdir(parents=True)
    (built / "inner/a").write_text("a")
    (built / "link").symlink_to("nowhere")
    atomic.publish_folder(built, tmp_path / "done")
    assert (tmp_path / "done/inner/a").read_text() == "a" and (tmp_path / "done/link").is_symlink()
    assert not built.exists()
