"""Tensors with PyTorch's names and layouts, checked as they become Flax parameters."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
from jaxtyping import Float32

from dbiased_jax.core.errors import InputError

Params = dict[str, Any]


class Imported(NamedTuple):
    sizes: dict[str, Any]
    """The arguments that build the network."""
    params: Params
    digest: str


class Weights:
    """Every parameter of a network is read through here, so none can be missing or left random.

    In an expected shape, None stands for a size that the file is free to choose.
    """

    def __init__(self, tensors: Mapping[str, np.ndarray], path: Path, network: str) -> None:
        self._tensors, self._path, self._network = tensors, path, network
        self._digests: dict[str, bytes] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def mismatch(self, reason: str) -> InputError:
        return InputError(f"{self._path} does not hold the weights of {self._network}: {reason}.")

    def digest(self) -> str:
        """Of the tensors read so far, so neither the container nor optimiser state changes it."""
        digests = b"".join(digest for _, digest in sorted(self._digests.items()))
        return hashlib.sha256(digests).hexdigest()[:16]

    def note(self, setting: str) -> None:
        """Adds to the digest a setting with which the same tensors give other features."""
        self._digests[setting] = setting.encode()

    def shape(self, name: str, *expected: int | None) -> tuple[int, ...]:
        if name not in self:
            raise self.mismatch(f"{name} is missing")
        actual = self._tensors[name].shape
        if len(actual) != len(expected) or not all(
            size > 0 and wanted in (None, size) for size, wanted in zip(actual, expected, strict=True)
        ):
            wanted_text = ", ".join("any" if size is None else str(size) for size in expected)
            raise self.mismatch(f"{name} has shape {actual}, not ({wanted_text})")
        return actual

    def outputs(self, layer: str) -> int:
        return self.shape(f"{layer}.bias", None)[0]

    def tensor(self, name: str, *expected: int | None) -> Float32[np.ndarray, "..."]:
        self.shape(name, *expected)
        values = np.ascontiguousarray(self._tensors[name], np.float32)
        if not np.isfinite(values).all():
            raise self.mismatch(f"{name} has values that are not finite")
        self._digests[name] = hashlib.sha256(values.data).digest()
        return values

    def dense(self, name: str, inputs: int, outputs: int) -> Params:
        kernel = self.tensor(f"{name}.weight", outputs, inputs)
        return {"kernel": kernel.T, "bias": self.tensor(f"{name}.bias", outputs)}

    def conv(self, name: str, inputs: int, outputs: int, window: int) -> Params:
        kernel = self._conv_kernel(name, inputs, outputs, window)
        return {"kernel": kernel, "bias": self.tensor(f"{name}.bias", outputs)}

    def normed_conv(
        self, name: str, norm: str, inputs: int, outputs: int, window: int, epsilon: float
    ) -> Params:
        """A convolution with the frozen batch norm that follows it folded in."""
        scale, bias, mean, variance = (
            self.tensor(f"{norm}.{part}", outputs)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        if (variance + epsilon <= 0).any():
            raise self.mismatch(f"{norm}.running_var is not positive")
        gain = scale / np.sqrt(variance + epsilon)
        return {"kernel": self._conv_kernel(name, inputs, outputs, window) * gain, "bias": bias - mean * gain}

    def layer_norm(self, name: str, width: int) -> Params:
        return {"scale": self.tensor(f"{name}.weight", width), "bias": self.tensor(f"{name}.bias", width)}

    def _conv_kernel(self, name: str, inputs: int, outputs: int, window: int) -> Float32[np.ndarray, "..."]:
        return self.tensor(f"{name}.weight", outputs, inputs, window, window).transpose(2, 3, 1, 0)


def read_safetensors(path: Path, network: str, prefix: str | tuple[str, ...] = "") -> dict[str, np.ndarray]:
    """The tensors whose names have the prefix. The others take no memory."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names if name.startswith(prefix)}
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read {network}'s weights from {path}: {error}. Copy or download the file again."
        ) from error


def stack(layers: Sequence[Params]) -> Params:
    """The parameters of like layers as `nn.scan` takes them."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *layers)
