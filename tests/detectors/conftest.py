import json

import pytest
from safetensors.numpy import load_file

from dbiased_jax import photos
from dbiased_jax.core.errors import InputError
from dbiased_jax.detectors.loading import load_detector
from dbiased_jax.pretrained import hub
from tests.conftest import skip_or_fail


@pytest.fixture(scope="session")
def case(shared):
    """A narrow Faster R-CNN with random weights, and what the reference code makes of one photo."""
    return shared / "golden/parity/detector"


@pytest.fixture(scope="session")
def case_tensors(case):
    return load_file(case / "weights.safetensors")


@pytest.fixture(scope="session")
def case_photo(case):
    return photos.load(case / "photo.png")


@pytest.fixture(scope="session")
def case_side(case):
    return json.loads((case / "config.json").read_text())["min_size"]


@pytest.fixture(scope="session")
def rcnn(case, case_side):
    return load_detector(str(case / "model_final.pth"), short_side=case_side)


def load_published(kind, **settings):
    try:
        return load_detector(kind, **settings)
    except InputError as error:
        if not str(error).startswith("Cannot fetch"):
            raise
        skip_or_fail(str(error))


@pytest.fixture(scope="session")
def detr():
    return load_published("detr")


@pytest.fixture(scope="session")
def detr_folder(detr):
    return hub.locate(hub.DETR, hub.CONFIG).parent


@pytest.fixture(scope="session")
def published_owl():
    """Only its files."""
    try:
        return [hub.locate(hub.OWL, name) for name in (hub.CONFIG, hub.WEIGHTS, "vocab.json", "merges.txt")]
    except InputError as error:
        skip_or_fail(str(error))
