"""Photos of coloured squares, and tiny frozen networks with random weights, which can tell colours apart."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dbiased_jax.detectors.fit import views
from dbiased_jax.detectors.fitted import Fitted
from dbiased_jax.pretrained import hub
from dbiased_jax.runs.trained_model import BUNDLED_MODEL
from tests.builders import write_lines

SAMPLES = Path(__file__).parent / "samples"
COLOURS = {"red": (230, 30, 30), "blue": (30, 30, 230)}
SIZE = (120, 80)


def shrink_networks(monkeypatch):
    """The bundled detector keeps the networks that it was fitted on."""
    load = Fitted.load

    def load_any(source, settings):
        with pytest.MonkeyPatch.context() as patch:
            if source and Path(source).parent == BUNDLED_MODEL:
                patch.setattr(views, "OWL_SOURCE", hub.OWL)
            return load(source, settings)

    monkeypatch.setattr(Fitted, "load", load_any)
    monkeypatch.setattr(views, "OWL_SOURCE", str(SAMPLES / "owl"))
    monkeypatch.setattr(views, "RESNET_SOURCE", str(SAMPLES / "detr"))
    monkeypatch.setattr(views, "MAP_SIDE", 96)


def paint(folder, splits=("train",) * 16 + ("val",) * 4 + ("test",) * 4):
    """Each photo has a red and a blue square, one on each side. Gives the graph lines."""
    random, lines = np.random.default_rng(0), []
    (folder / "photos").mkdir()
    for number, split in enumerate(splits):
        pixels, objects = random.integers(100, 140, (*SIZE[::-1], 3), np.uint8), []
        for left, name in zip((0, 60), random.permutation(list(COLOURS)).tolist(), strict=True):
            x, y, side = (
                left + int(random.integers(30)),
                int(random.integers(50)),
                int(random.integers(20, 30)),
            )
            pixels[y : y + side, x : x + side] = COLOURS[name]
            objects.append({"label": name, "box": [x, y, x + side - 1, y + side - 1]})
        Image.fromarray(pixels).save(folder / f"photos/{number}.png")
        relations = [{"subject": 0, "predicate": "before", "object": 1}]
        lines.append({"id": f"{number}.png", "split": split, "objects": objects, "relations": relations})
    write_lines(folder / "labels.jsonl", lines)
    return lines
