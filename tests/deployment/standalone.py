"""Runs an artifact through the example, where this package and its other dependencies cannot be imported.

Each line of standard input names an .npz file of inputs. The answer is a line with "ok" or the error.
"""

import runpy
import sys
from pathlib import Path

sys.modules.update(dict.fromkeys(["dbiased_jax", "flax", "optax", "orbax", "tensorflow", "jaxtyping"]))

import numpy as np  # noqa: E402

model = runpy.run_path(Path(__file__).parents[2] / "examples/run_stablehlo.py")["Model"](Path(sys.argv[1]))
for path in sys.stdin.read().splitlines():
    image = dict(np.load(path))
    try:
        # With a count, the arrays go to the artifact as they are, past the example's padding and checks.
        np.savez(path, **(model.call(model.weights, image) if "count" in image else model(**image)))
        print("ok")
    except ValueError as error:
        print(repr(f"{error} {error.__cause__}"))
