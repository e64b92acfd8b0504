"""The two samples were written by `torch.save` of PyTorch 2.14.1, with a logger in the scheduler's state."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbiased_jax.core.errors import InputError
from dbiased_jax.files.torch_file import read_tensors
from tests.detectors.checkpoints import tensor_pickle, write_zip

SAMPLES = [Path(__file__).parent / "samples" / name for name in ("legacy.pth", "zip.pth")]
each_container = pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)


@each_container
def test_views_and_types_are_read(sample):
    grid = np.arange(12, dtype=np.float32).reshape(3, 4)
    expected = {
        "grid": grid,
        "turned": grid.T,
        "corner": grid[1:, 2:],
        "half": np.float16([0.5, -2]),
        "count": np.array(7),
        "empty": np.zeros((0, 4), np.float32),
    }
    tensors = read_tensors(sample)
    assert list(tensors) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(tensors[name], values, strict=True)


def test_the_reference_checkpoint_equals_its_safetensors(case, case_tensors):
    np.testing.assert_equal(read_tensors(case / "model_final.pth"), case_tensors)


def test_functions_named_by_the_file_are_not_called(tmp_path):
    marker = tmp_path / "marker"

    class MakesFile:
        def __reduce__(self):
            return open, (str(marker), "w")

    entries = {"extra": pickle.dumps(MakesFile(), 2)[2:-1], "one": tensor_pickle("0", 1, (1,), (1,))}
    path = write_zip(tmp_path / "a.pth", entries, {"0": np.float32(3).tobytes()})
    np.testing.assert_equal(read_tensors(path), {"one": [3]})
    assert not marker.exists()


@pytest.mark.parametrize(
    ("shape", "strides", "offset"), [((5,), (1,), 0), ((2,), (1,), 3), ((2,), (-1,), 0), ((10**12,), (0,), 0)]
)
def test_a_view_cannot_leave_its_storage(tmp_path, shape, strides, offset):
    path = write_zip(
        tmp_path / "a.pth", {"a": tensor_pickle("0", 4, shape, strides, offset)}, {"0": bytes(16)}
    )
    with pytest.raises(InputError, match="larger than its storage"):
        read_tensors(path)


@each_container
@given(share=st.floats(0, 0.999))
def test_a_truncated_file_is_refused(tmp_path_factory, sample, share):
    path = tmp_path_factory.getbasetemp() / "cut.pth"
    data = sample.read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    with pytest.raises(InputError, match=r"cut\.pth as a PyTorch checkpoint: \w"):
        read_tensors(path)


@each_container
@settings(max_examples=150)
@given(data=st.data())
def test_a_changed_byte_gives_tensors_or_a_clear_error(tmp_path_factory, sample, data):
    content = bytearray(sample.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path = tmp_path_factory.mktemp("changed") / "changed.pth"
    path.write_bytes(content)
    try:
        assert all(values.size <= 12 for values in read_tensors(path).values())
    except InputError as error:
        assert "changed.pth" in str(error)
