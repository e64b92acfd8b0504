"""A detector of plain colours, and clips for it. As a plug-in, this file replaces any run's detector."""

import av
import numpy as np
from scipy import ndimage

from dbiased_jax.core.regions import Regions
from dbiased_jax.predict import region_finder

COLOURS = {"person": (220, 30, 30), "hat": (30, 30, 220), "horse": (30, 220, 30)}
SIZE = (160, 120)


class Colours:
    classes, sure_score, is_calibrated, takes_any_names = tuple(COLOURS), 0.5, True, False

    def regions(self, photos, boxes):
        [photo], found, labels = photos, [], []
        for label, colour in enumerate(COLOURS.values(), start=1):
            patches, _ = ndimage.label(np.abs(photo.astype(int) - colour).max(axis=2) < 60)
            for rows, columns in ndimage.find_objects(patches):
                if min(rows.stop - rows.start, columns.stop - columns.start) > 3:
                    found.append([columns.start, rows.start, columns.stop - 1, rows.stop - 1])
                    labels.append(label)
        logits = 4 * np.eye(len(COLOURS) + 1, dtype=np.float32)[labels]
        return [(None, Regions(photo.shape[1::-1], np.float32(found).reshape(-1, 4), logits=logits))]


def reload_detector(*_):
    return Colours()


def painted(people=(20,), hat=20, ground=0):
    """People stand at these distances from the left edge. The hat is on the head of one who stands there."""
    cells = np.random.default_rng(ground).integers(50, size=(SIZE[1] // 8, SIZE[0] // 8, 1))
    pixels = np.uint8(cells + np.full(3, 70 + 120 * ground)).repeat(8, axis=0).repeat(8, axis=1)
    for left in people:
        pixels[14:110, left : left + 32] = COLOURS["person"]
    if hat is not None:
        pixels[10:24, hat + 8 : hat + 24] = COLOURS["hat"]
    return pixels


def walk(count):
    """One person with a hat, to and fro."""
    return (painted([left := 4 + abs(step % 200 - 100)], left) for step in range(100, 100 + count))


def write_clip(path, frames, codec="libx264", prepare=lambda stream: None, **options):
    """At 25 frames a second."""
    with path.open("wb") as file, av.open(file, "w", options=options) as container:
        quickly = {"libvpx": {"deadline": "realtime"}, "libx264": {"preset": "veryfast"}}.get(codec, {})
        stream = container.add_stream(codec, 25, quickly | {"threads": "1"}, width=SIZE[0], height=SIZE[1])
        prepare(stream)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


if __name__ != "tests.video.stand_in":
    region_finder.reload_detector = reload_detector
