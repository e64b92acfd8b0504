import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.formats import word_vectors

CLEAN = "the 0 0\nlight 1 2\ntraffic 3 4\ncat 5 6\n"


def read(tmp_path, text, names=("cat", "Traffic light", "sofa")):
    (tmp_path / "vectors.txt").write_bytes(text.encode())
    found, width = word_vectors.read(tmp_path / "vectors.txt", names)
    return {name: vector.tolist() for name, vector in found.items()}, width


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace(" ", "\t"),
        "4 2\n" + CLEAN,
        "the 0 0\ncat food 9 9\n" + CLEAN,
    ],
)
def test_a_name_takes_its_own_vector_or_its_longest_words(tmp_path, text):
    assert read(tmp_path, text) == ({"cat": [5, 6], "Traffic light": [3, 4]}, 2)


@pytest.mark.parametrize("text", ["the 0 0\ncat 1\n", "the 0 0\ncat 1 nan\n", "\nthe,0,0\n"])
def test_a_bad_line_is_named(tmp_path, text):
    with pytest.raises(InputError, match=r"vectors\.txt, line 2"):
        read(tmp_path, text)


def test_real_glove_vectors(shared):
    found, width = word_vectors.read(shared / "data/glove/glove.6B.200d.subset.txt", ["person", "sofa"])
    assert (list(found), width) == (["person"], 200)
