"""The ONNX file. It needs the extra `onnx`, so this package is imported only on demand."""

from dbiased_jax.export.to_onnx import control_flow, indexing, operators  # noqa: F401 (They enter their rules.)
