"""Writes PyTorch's zip container without PyTorch."""

import pickle
import zipfile


def _pickled(value):
    return pickle.dumps(value, protocol=2)[2:-1]


def tensor_pickle(key, count, shape, strides, offset=0):
    storage = (
        b"(" + _pickled("storage") + b"ctorch\nFloatStorage\n" + b"".join(map(_pickled, (key, "cpu", count)))
    )
    view = b"".join(map(_pickled, (offset, shape, strides, False, {})))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"tQ" + view + b"tR"


def write_zip(path, entries, storages):
    """`entries` maps names to pickle fragments."""
    items = b"".join(_pickled(name) + fragment for name, fragment in entries.items())
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02}(" + items + b"u.")
        for key, data in storages.items():
            archive.writestr(f"archive/data/{key}", data)
    return path


def save(path, tensors):
    """A bare state dict of float32 tensors."""
    tensors = {name: values.astype("<f4", order="C") for name, values in tensors.items()}
    entries = {
        name: tensor_pickle(name, values.size, values.shape, tuple(step // 4 for step in values.strides))
        for name, values in tensors.items()
    }
    return write_zip(path, entries, {name: values.tobytes() for name, values in tensors.items()})
