"""Runs an ONNX file through the example, where nothing of JAX or of this package can be imported.

The arguments are the file and photos. It prints all the photos' triplets as JSON.
"""

import json
import runpy
import sys
from pathlib import Path

sys.modules.update(dict.fromkeys(["dbiased_jax", "jax", "jaxlib", "flax", "tensorflow", "onnx", "scipy"]))

example = runpy.run_path(Path(__file__).parents[2] / "examples/run_onnx.py")
session = example["onnxruntime"].InferenceSession(sys.argv[1])
print(json.dumps([list(example["triplets"](session, example["read_photo"](path))) for path in sys.argv[2:]]))
