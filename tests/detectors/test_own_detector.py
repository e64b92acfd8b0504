import json
import runpy

import numpy as np
import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.detectors.detector import DETECTORS
from dbiased_jax.detectors.loading import load_detector, reload_detector

PLUGIN = """
import flax.linen as nn
import numpy as np

from dbiased_jax.detectors.detector import DETECTORS, Detector
from dbiased_jax.core.regions import Regions


class Colours(nn.Module):
    def __call__(self, pixels, sizes):
        return nn.avg_pool(pixels / 255, (14, 14), (14, 14))


@DETECTORS.register("colours")
class ColourDetector(Detector):
    class Settings(Detector.Settings, frozen=True):
        size: tuple[int, int] = (28, 28)

    classes, class_count = ("everything",), 2

    @classmethod
    def recognises(cls, source):
        return "palette" in source

    @classmethod
    def load(cls, source, settings):
        return cls(Colours(), {}, "none", settings)

    def input_sizes(self, size):
        return self.settings.size, self.settings.size

    def feature_map(self, outputs, size):
        return np.asarray(outputs)

    def describe(self, outputs, size, boxes):
        return Regions(size, boxes, features=boxes)

    def detect(self, outputs, size):
        return Regions(size, np.float32([[7, 1.4, 14, 7]]), logits=np.float32([[0, 1]]))
"""


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    monkeypatch.setattr(DETECTORS, "_parts", dict(DETECTORS))
    (tmp_path / "plugin.py").write_text(PLUGIN)
    runpy.run_path(tmp_path / "plugin.py")


def test_it_loads_by_name_with_its_own_settings_and_sizes():
    detector = load_detector("colours", size=(42, 14), short_side=None)
    photo, boxes = np.full((100, 60, 3), [255, 0, 51], np.uint8), np.float32([[10, 20, 39, 79]])
    [found] = detector.extract([photo], [boxes])
    np.testing.assert_allclose(found.feature_map, np.full((1, 3, 3), [1, 0, 0.2]), atol=1e-5)
    np.testing.assert_allclose(found.box_features, boxes * [0.7, 0.14, 0.7, 0.14], atol=1e-4)
    np.testing.assert_allclose(found.detection_boxes, [[10, 10, 20, 50]], atol=1e-4)
    assert detector.identity == {"kind": "colours", "weights": "none", "size": [42, 14]}
    assert reload_detector(json.loads(json.dumps(detector.identity))).settings.size == (42, 14)
    with pytest.raises(InputError, match=r"'colours' cannot take .* unknown field `short_side`"):
        load_detector("colours", short_side=480)


def test_it_recognises_its_sources_and_a_tie_is_refused(tmp_path):
    assert load_detector(str(tmp_path / "palette.txt")).identity["kind"] == "colours"
    (tmp_path / "palette.pth").touch()
    with pytest.raises(InputError, match=r"more than one kind .*\(colours, faster-rcnn\)"):
        load_detector(str(tmp_path / "palette.pth"))
    assert load_detector(f"colours:{tmp_path}/palette.pth").identity["kind"] == "colours"
