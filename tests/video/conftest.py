import pytest

from dbiased_jax import Predictor
from dbiased_jax.predict import region_finder
from tests.video import stand_in


@pytest.fixture(autouse=True)
def colour_detector(monkeypatch):
    monkeypatch.setattr(region_finder, "reload_detector", stand_in.reload_detector)


@pytest.fixture(scope="package")
def predictor():
    return Predictor()


@pytest.fixture(scope="package")
def clip(tmp_path_factory):
    return stand_in.write_clip(tmp_path_factory.mktemp("clips") / "walk.mp4", stand_in.walk(25))
