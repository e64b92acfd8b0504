import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.formats import readers
from dbiased_jax.formats.options import ReadOptions
from dbiased_jax.formats.photo_folder import PhotoFolder
from tests.formats import samples


def test_vrd_without_size_files_takes_sizes_from_its_two_folders(tmp_path):
    for path in samples.vrd(tmp_path).glob("*metadata.json"):
        path.unlink()
    assert {graph.size for graph in readers.read(tmp_path, "vrd").graphs} == {None}
    samples.write_photo(tmp_path / "sg_train_images/a.jpg", (600, 300), orientation=8)
    samples.write_photo(tmp_path / "sg_test_images/b.PNG")

    graphs = readers.read(tmp_path, "vrd", ReadOptions(photos=tmp_path)).graphs

    assert {graph.id: (graph.photo, graph.size) for graph in graphs} == {
        "a.jpg": ("sg_train_images/a.jpg", (600, 300)),
        "b.jpg": ("sg_test_images/b.PNG", (512, 256)),
        "c.png": (None, None),
    }


def test_a_namesake_in_another_folder_is_not_taken(tmp_path):
    for name in ("2024/beach/17.jpg", "2024/city/17.jpg"):
        samples.write_photo(tmp_path / name)
    (tmp_path / "2024/loop").symlink_to(tmp_path)
    photos = PhotoFolder(tmp_path)

    assert photos.find("beach\\17") == "2024/beach/17.jpg"
    assert photos.find("park/17.jpg") is None
    with pytest.raises(InputError, match=r"could be 2024/beach/17\.jpg or 2024/city/17\.jpg"):
        photos.find("17.jpg")


def test_the_wrong_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds none of the photos, such as 'a'"):
        readers.read(samples.graphs(tmp_path), options=ReadOptions(photos=tmp_path))


@pytest.mark.parametrize(
    ("size", "orientation", "remedy"),
    [((512, 256), 6, '"ignore_exif": true'), ((256, 512), 1, "correct the"), ((512, 300), 1, "correct the")],
)
def test_a_photo_that_contradicts_the_stated_size_is_refused(tmp_path, size, orientation, remedy):
    samples.write_photo(tmp_path / "a.jpg", size, orientation)
    with pytest.raises(InputError, match=rf"a\.jpg is .*, but the stated size is \(512, 256\).*{remedy}"):
        readers.read(samples.graphs(tmp_path), options=ReadOptions(photos=tmp_path))


@pytest.mark.parametrize("size", [(1024, 512), (33, 16), (511, 256)])
def test_a_resized_copy_leaves_the_stated_size(tmp_path, size):
    samples.write_photo(tmp_path / "a.jpg", size)
    graph = readers.read(samples.graphs(tmp_path), options=ReadOptions(photos=tmp_path)).graphs[0]
    assert (graph.photo, graph.size) == ("a.jpg", (512, 256))
