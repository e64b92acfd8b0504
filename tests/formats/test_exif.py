"""Features come from the place that a format's boxes refer to, also after `convert`."""

import numpy as np
import pytest
from PIL import Image

from dbiased_jax.cli.main import main
from dbiased_jax.core.regions import Regions
from dbiased_jax.detectors.labelled_photos import LabelledPhotos
from dbiased_jax.formats import readers
from dbiased_jax.formats.options import ReadOptions
from dbiased_jax.prepare.photo_features import PhotoFeatures
from tests.formats import samples
from tests.formats.samples import FORMAT_OF

UPRIGHT = (samples.graphs, samples.coco_rel_annotations, samples.label_studio, samples.sgdet_annotate)
SIDEWAYS_TURN, HALF_TURN = 6, 3


class BrightnessDetector:
    classes, identity, batch_size = None, None, 1

    def regions(self, pixels, boxes, detect):
        for photo, corners in zip(pixels, boxes, strict=True):
            means = [[photo[y1:y2, x1:x2].mean()] for x1, y1, x2, y2 in corners.astype(int)]
            yield Regions(photo.shape[1::-1], corners, features=np.array(means)), None


def brightness(folder, graph_set):
    source = PhotoFeatures(BrightnessDetector(), LabelledPhotos(graph_set, folder))
    graphs = [graph for graph in graph_set.graphs if len(graph.boxes)]
    return np.concatenate([features.box_features for features in source.features(graphs)]).tolist()


@pytest.mark.parametrize("orientation", [SIDEWAYS_TURN, HALF_TURN])
@pytest.mark.parametrize("sample", FORMAT_OF)
def test_features_come_from_the_annotated_pixels(tmp_path, sample, orientation):
    annotated = Image.linear_gradient("L").resize((512, 256))
    undo = Image.Transpose.ROTATE_90 if orientation == SIDEWAYS_TURN else Image.Transpose.ROTATE_180
    exif = Image.Exif()
    exif[0x0112] = orientation
    plain, tagged = tmp_path / "plain", tmp_path / "tagged"
    plain.mkdir()
    tagged.mkdir()
    for name in ("a", "b", "c", "1", "2", "3", "1591", "1593", "1594"):
        annotated.save(plain / f"{name}.png")
        (annotated.transpose(undo) if sample in UPRIGHT else annotated).save(
            tagged / f"{name}.png", exif=exif
        )
    source, format, lines = sample(tmp_path), FORMAT_OF[sample], tmp_path / "lines"
    assert (
        main(["convert", str(source), "--format", format, "--photos", str(tagged), "--out", str(lines)]) == 0
    )

    expected = brightness(plain, readers.read(source, format, ReadOptions(photos=plain)))

    assert brightness(tagged, readers.read(source, format, ReadOptions(photos=tagged))) == expected
    assert brightness(tagged, readers.read(lines, options=ReadOptions(photos=tagged))) == expected
