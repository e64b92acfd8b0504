import pickle
import tracemalloc
import zipfile

from dbiased_jax.files.torch_file import read_tensors


def test_a_number_in_the_file_does_not_size_the_memo(tmp_path):
    far_entry = pickle.LONG_BINPUT + (10_000_000).to_bytes(4, "little")
    with zipfile.ZipFile(tmp_path / "model.pth", "w") as archive:
        archive.writestr(
            "model/data.pkl", pickle.PROTO + b"\x02" + pickle.EMPTY_DICT + far_entry + pickle.STOP
        )
    tracemalloc.start()
    try:
        assert read_tensors(tmp_path / "model.pth") == {}
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
