import io
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from dbiased_jax import photos
from dbiased_jax.core.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 40, 3), dtype=np.uint8)


def encoded(image_format, **options):
    buffer = io.BytesIO()
    Image.fromarray(PIXELS).save(buffer, image_format, **options)
    return buffer.getvalue()


def exif_with(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize(
    ("name", "mode", "colour", "expected"),
    [
        ("grey.png", "L", 77, (77, 77, 77)),
        ("bilevel.png", "1", 1, (255, 255, 255)),
        ("opaque.png", "RGBA", (10, 20, 30, 255), (10, 20, 30)),
        ("clear.png", "RGBA", (10, 20, 30, 0), (255, 255, 255)),
        ("half.png", "LA", (0, 128), (127, 127, 127)),
        ("palette.gif", "P", (10, 20, 30), (10, 20, 30)),
        ("print.jpg", "CMYK", (255, 0, 0, 0), (0, 255, 255)),
        ("deep.png", "I;16", 100 * 257, (100, 100, 100)),
        ("deep.tif", "I;16", 200 * 257, (200, 200, 200)),
        ("deep.pgm", "I", 50 * 257, (50, 50, 50)),
        ("float.tif", "F", 0.2, (51, 51, 51)),
        ("照片 é.PNG", "RGB", (1, 2, 3), (1, 2, 3)),
    ],
)
@pytest.mark.parametrize("size", [(1, 1), (5, 3)])
def test_every_kind_of_photo_becomes_8_bit_rgb(tmp_path, name, mode, colour, expected, size):
    Image.new(mode, size, colour).save(tmp_path / name)
    loaded = photos.load(tmp_path / name)
    np.testing.assert_array_equal(loaded, np.full((*size[::-1], 3), expected, np.uint8), strict=True)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(10))
def test_orientation_is_applied_once_to_pixels_and_size(tmp_path, image_format, orientation):
    path = tmp_path / "photo"
    path.write_bytes(encoded(image_format, exif=exif_with(orientation)))
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(photos.load(path), expected)
    assert photos.upright_size(path) == expected.shape[1::-1]
    assert photos.upright_size(path) == ((24, 40) if 5 <= orientation <= 8 else (40, 24))


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("orientation", range(10))
def test_ignoring_exif_gives_the_stored_pixels(tmp_path, image_format, mode, orientation):
    image, path = Image.fromarray(PIXELS).convert(mode), tmp_path / "photo"
    image.save(path, image_format, exif=exif_with(orientation))
    np.testing.assert_array_equal(photos.load(path, ignore_exif=True), image.convert("RGB"))
    assert photos.upright_size(path, ignore_exif=True) == (40, 24)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("ignore_exif", [False, True])
def test_an_opened_image_equals_its_file(tmp_path, image_format, ignore_exif):
    (tmp_path / "photo").write_bytes(encoded(image_format, exif=exif_with(6)))
    with (tmp_path / "photo").open("rb") as file:
        found = photos.from_memory(Image.open(file), ignore_exif)
    np.testing.assert_array_equal(found, photos.load(tmp_path / "photo", ignore_exif))


@pytest.mark.parametrize("mode", Image.MODES)
def test_an_image_of_any_mode_keeps_its_brightness(mode):
    grey = Image.new("L", (5, 3), 102)
    if mode.startswith("I;16"):
        image = Image.frombytes(mode, grey.size, bytes([102]) * 30)
    else:
        image = grey.convert("LA" if mode in ("La", "PA") else "RGB").convert(mode, dither=Image.Dither.NONE)
    expected = np.full((3, 5, 3), 0 if mode == "1" else 102)
    np.testing.assert_allclose(photos.from_memory(image), expected, atol=1)


def test_heic_is_read_upright_or_names_its_missing_reader(tmp_path, monkeypatch):
    image, path = Image.new("RGB", (96, 64), "black"), tmp_path / "IMG_1.HEIC"
    image.paste("white", (0, 0, 48, 32))
    pillow_heif.from_pillow(image).save(path, exif=exif_with(6).tobytes())
    assert (photos.find(tmp_path), photos.upright_size(path)) == ([path], (64, 96))
    corners = photos.load(path)[[0, 0, -1, -1], [0, -1, 0, -1], 0]
    np.testing.assert_allclose(corners, [0, 255, 0, 0], atol=8)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"IMG_1\.HEIC: it is damaged"):
        photos.load(path)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match="pip install pillow-heif"):
        photos.load(path)


def test_a_damaged_avif_is_named(tmp_path):
    (tmp_path / "cut.avif").write_bytes(encoded("AVIF")[:-200])
    with pytest.raises(InputError, match=r"cut\.avif: it is damaged"):
        photos.load(tmp_path / "cut.avif")


def test_broken_exif_is_ignored(tmp_path):
    (tmp_path / "a.png").write_bytes(encoded("PNG", exif=b"Exif\0\0nonsense"))
    np.testing.assert_array_equal(photos.load(tmp_path / "a.png"), PIXELS)


def test_fifty_megapixels_load(tmp_path):
    Image.new("L", (8660, 5774), 90).save(tmp_path / "large.jpg")
    loaded = photos.load(tmp_path / "large.jpg")
    assert loaded.shape == (5774, 8660, 3)
    assert loaded[-1, -1].tolist() == [90, 90, 90]


@pytest.mark.parametrize("side", [12_500, 60_000])
@pytest.mark.parametrize("read", [photos.load, photos.upright_size])
def test_the_pixel_limit_is_checked_on_the_header(tmp_path, side, read):
    data = bytearray(encoded("PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    with pytest.raises(InputError, match=r"huge\.png has more than 150 megapixels"):
        read(tmp_path / "huge.png")


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_a_truncated_photo_has_a_size_but_does_not_load(tmp_path, image_format):
    (tmp_path / "cut.jpg").write_bytes(encoded(image_format)[:-200])
    assert photos.upright_size(tmp_path / "cut.jpg") == (40, 24)
    with pytest.raises(InputError, match=r"cut\.jpg: it is damaged or cut short"):
        photos.load(tmp_path / "cut.jpg")


def test_other_files_are_named(tmp_path):
    (tmp_path / "notes.jpg").write_text("not a photo")
    with pytest.raises(InputError, match=r"notes\.jpg is not a photo"):
        photos.load(tmp_path / "notes.jpg")
    with pytest.raises(InputError, match=r"absent\.jpg: No such file"):
        photos.upright_size(tmp_path / "absent.jpg")


def test_find_is_recursive_sorted_and_blind_to_case(tmp_path):
    for name in ["b.JPG", "a/é.png", "album.jpg/c.webp", "notes.txt", "._b.JPG", ".thumbnails/d.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert photos.find(tmp_path) == [tmp_path / name for name in ["a/é.png", "album.jpg/c.webp", "b.JPG"]]
    with pytest.raises(InputError, match="absent is not a folder"):
        photos.find(tmp_path / "absent")
