"""`python -m benchmarks.object_accuracy RUN DATA`: the share of test boxes that SGCls names rightly."""

import sys
from pathlib import Path

import numpy as np

from dbiased_jax.batching import pipeline
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.inference.engine import Engine
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import load_variables


def main(workdir: Path, data: Path) -> None:
    run, prepared = Run.open(workdir), PreparedSet(data)
    index = prepared.index(["test"])
    examples = pipeline.examples(prepared, index, np.arange(len(index.objects)), run.inputs.row_shapes)
    predictions = Engine(run).score_pairs(load_variables(workdir, run), examples)
    is_right = np.concatenate([scores.labels == example.graph.labels for example, scores in predictions])
    print(f"{100 * is_right.mean():.1f}% of {len(is_right):,} boxes")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
