"""Reads the tensors of a `torch.save` file without PyTorch, and without running code from the file."""

import collections
import contextlib
import io
import math
import mmap
import pickle
import pickletools
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dbiased_jax.core.errors import InputError

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


class _Storage(NamedTuple):
    key: str
    dtype: np.dtype


class _Tensor(NamedTuple):
    """A view of a storage, whose bytes come later in the file. Offset and strides count elements."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Ignored:
    """Takes the place of any other class or function, such as the logger that some schedulers save."""

    def __init__(self, *_: Any, **__: Any) -> None: ...

    __call__ = __setstate__ = __setitem__ = append = extend = __init__


class _Unpickler(pickle.Unpickler):
    """Never imports a name that the file asks for."""

    def __init__(self, pickled: Any) -> None:
        # Pickle sizes its memo by numbers in the file, where a bad byte could take gigabytes.
        # `optimize` numbers them anew, from 0.
        super().__init__(io.BytesIO(pickletools.optimize(pickled)), encoding="latin1")
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        # Functions and classes are made anew on each call, as a pickle can set attributes on them.
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: _Tensor(storage, offset, shape, strides)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name.endswith("Storage"):
                if name not in _STORAGE_TYPES:
                    raise ValueError(f"tensors of {name} are not supported")
                return _STORAGE_TYPES[name]
        return type("Ignored", (_Ignored,), {})

    def persistent_load(self, pid: Any) -> _Storage:
        _, dtype, key, *_ = pid
        if dtype not in _STORAGE_TYPES.values():
            raise ValueError("a storage has no known type")
        return self.storages.setdefault(key, _Storage(key, np.dtype(dtype)))


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """The checkpoint's `model` entry, or the whole of a bare state dict, without `module.` prefixes."""
    with _opened(path, "checkpoint") as (content, read_storage):
        entries = content.get("model", content) if isinstance(content, dict) else None
        if not isinstance(entries, dict):
            raise ValueError("it holds no dictionary of tensors")
        return {
            name.removeprefix("module."): _view(tensor, read_storage(tensor.storage.key))
            for name, tensor in entries.items()
            if isinstance(tensor, _Tensor)
        }


def read_tensor(path: Path) -> np.ndarray:
    """For a file that holds one tensor and nothing else."""
    with _opened(path, "tensor") as (content, read_storage):
        if not isinstance(content, _Tensor):
            raise ValueError("it holds something else")
        return _view(content, read_storage(content.storage.key))


def is_torch_file(path: Path) -> bool:
    """By its first bytes, which are those of an archive or of a pickle."""
    with path.open("rb") as file:
        return file.read(2) in (b"PK", b"\x80\x02")


@contextlib.contextmanager
def _opened(path: Path, kind: str) -> Iterator[tuple[Any, Callable[[str], Any]]]:
    try:
        with path.open("rb") as file:
            if file.read(2) == b"PK":
                with zipfile.ZipFile(file) as archive:
                    yield _open_zip(archive)
            else:
                # Mapped, so that the optimiser's state is never read.
                yield _open_legacy(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except Exception as error:  # A damaged pickle can raise any type.
        raise InputError(
            f"Cannot read {path} as a PyTorch {kind}: {str(error) or 'it is cut short'}."
        ) from error


def _open_zip(archive: zipfile.ZipFile) -> tuple[Any, Callable[[str], Any]]:
    index = next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)
    if index is None:
        raise ValueError("the archive has no data.pkl")
    content = _Unpickler(archive.read(index)).load()
    return content, lambda key: archive.read(f"{index.removesuffix('.pkl')}/{key}")


def _open_legacy(data: mmap.mmap) -> tuple[Any, Callable[[str], Any]]:
    """Five pickles (magic, version, platform, content, storage keys), then each storage after its length."""
    if _LEGACY_MAGIC.to_bytes(10, "little") not in data[:32]:
        raise ValueError("it does not start like one")
    for _ in range(3):
        _Unpickler(data).load()
    unpickler = _Unpickler(data)
    content = unpickler.load()
    keys = _Unpickler(data).load()
    storages, end = {}, data.tell()
    for key in keys:
        start = end + 8
        end = start + int.from_bytes(data[end:start], "little") * unpickler.storages[key].dtype.itemsize
        if end > len(data):
            raise ValueError("it is cut short")
        storages[key] = memoryview(data)[start:end]
    return content, storages.__getitem__


def _view(tensor: _Tensor, data: Any) -> np.ndarray:
    itemsize = tensor.storage.dtype.itemsize
    last = tensor.offset + sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True)
    )
    count = math.prod(tensor.shape)
    if min((tensor.offset, *tensor.shape, *tensor.strides)) < 0 or (
        count and max(last + 1, count) * itemsize > len(data)
    ):
        raise ValueError("a tensor is larger than its storage")
    strides = [stride * itemsize for stride in tensor.strides]
    return np.ndarray(tensor.shape, tensor.storage.dtype, data, tensor.offset * itemsize, strides)
