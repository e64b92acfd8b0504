"""The train step, inference and scoring, on the workloads on which the reference was timed."""

import functools
import gc
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from benchmarks import timing, workloads
from dbiased_jax.batching.packing import lay_out
from dbiased_jax.config import loading
from dbiased_jax.core.graphs import ordered_pairs
from dbiased_jax.inference.engine import Engine
from dbiased_jax.metrics.ranking import PairScores, top_relations
from dbiased_jax.metrics.scorer import Scorer
from dbiased_jax.runtime.replication import replicate
from dbiased_jax.training.loop import Clock
from dbiased_jax.training.step import make_initializer, make_train_step

SCORED_IMAGES = 1000
_DISTINCT_PREDICTIONS = 100


class Work(NamedTuple):
    call: Callable[[], object]
    flops: float | None = None
    """Of the matrix products."""


def product_flops(jaxpr: Any, loop_length: Callable[[Any], int]) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            summed_axes = equation.params["dimension_numbers"][0][0]
            depth = np.prod([equation.invars[0].aval.shape[axis] for axis in summed_axes])
            total += 2.0 * depth * equation.outvars[0].aval.size
        repeats = loop_length(equation) if equation.primitive.name == "while" else 1
        inner = (getattr(value, "jaxpr", value) for value in equation.params.values())
        total += repeats * sum(product_flops(part, loop_length) for part in inner if hasattr(part, "eqns"))
    return total


def step(encoder: str, task: str, union_given: bool = True) -> Work:
    config, random = loading.load(f"vg150:{encoder},{task}"), np.random.default_rng(0)
    vocabulary, devices = workloads.vocabulary_for(config), jax.devices()[:1]
    examples = [
        workloads.random_example(n, vocabulary, random, task, union_given) for n in workloads.STEP_BOXES
    ]
    run = workloads.run_for(config, vocabulary, examples[0])
    batch, train_step = workloads.training_batch(run, examples), make_train_step(run, devices)
    state, clock = replicate(make_initializer(run)(0), devices), Clock(0, 0, config.train.steps)
    flops = product_flops(
        jax.make_jaxpr(train_step)(state, batch, clock).jaxpr, lambda _: max(workloads.STEP_BOXES)
    )

    def call() -> None:
        nonlocal state
        state = jax.block_until_ready(train_step(state, batch, clock)[0])

    return Work(call, flops)


def inference(encoder: str, union_given: bool = True, images: int = 1) -> Work:
    config, random = loading.load(f"vg150:{encoder},sgdet"), np.random.default_rng(0)
    vocabulary = workloads.vocabulary_for(config)
    example = workloads.random_example(workloads.DETECTIONS, vocabulary, random, "sgdet", union_given)
    run = workloads.run_for(config, vocabulary, example)
    engine = Engine(run, jax.devices()[:1])
    variables = engine.place(make_initializer(run)(0).variables)

    def call() -> None:
        for _, scores in engine.score_pairs(variables, [example] * images):
            top_relations(scores, 100)

    if images > 1:
        return Work(call)
    shares = [[run.inputs.view(example)]]
    shape = engine.shape(shares)
    arrays = jax.tree.map(lambda values: values[0], lay_out(shares, shape, run.inputs))

    def loop_length(loop: Any) -> int:
        is_over_chunks = any(output.aval.shape[:1] == (shape.pairs,) for output in loop.outvars)
        return (
            shape.pairs // math.gcd(shape.pairs, engine.score_images.keywords["chunk"])
            if is_over_chunks
            else workloads.DETECTIONS
        )

    return Work(
        call, product_flops(jax.make_jaxpr(engine.score_images)(variables, arrays).jaxpr, loop_length)
    )


def scoring(task: str) -> Work:
    random = np.random.default_rng(0)
    vocabulary = workloads.vocabulary_for(loading.load("vg150"))
    counts = np.clip(np.rint(random.gamma(3.5, 3.13, SCORED_IMAGES)), 3, 30).astype(int)
    truths = [workloads.random_graph(count, vocabulary, random) for count in counts.tolist()]
    seen = np.concatenate(
        [np.column_stack([g.labels[g.relations[:, :2]], g.relations[:, 2]]) for g in truths[::2]]
    )

    @functools.cache
    def probabilities(pairs: int, copy: int) -> np.ndarray:
        values = random.random((pairs, len(vocabulary.predicates) + 1), np.float32) ** 8
        return values / values.sum(axis=1, keepdims=True)

    predictions = []
    for number, truth in enumerate(truths):
        boxes, labels, scores = truth.boxes, truth.labels, np.ones(len(truth.labels), np.float32)
        if task == "sgdet":
            others = workloads.random_graph(workloads.DETECTIONS - len(labels), vocabulary, random)
            boxes, labels = np.vstack([boxes + 2, others.boxes]), np.append(labels, others.labels)
            scores = np.sort(random.random(len(labels), np.float32))[::-1].copy()
        pairs = ordered_pairs(len(labels))
        predictions.append(
            (boxes, labels, scores, pairs, probabilities(len(pairs), number % _DISTINCT_PREDICTIONS))
        )

    def call() -> None:
        scorer = Scorer(vocabulary, task=task, seen=seen)
        for truth, prediction in zip(truths, predictions, strict=True):
            scorer.add(truth, PairScores(*prediction))
        scorer.result()

    return Work(call)


class Row(NamedTuple):
    work: str
    setups: tuple[Callable[[], Work], ...]
    """The slowest one counts."""
    reference_units: float | None = None
    target_units: float | None = None


def _row(work: str, reference: float | None, target: float | None, *setups: tuple[Any, ...]) -> Row:
    return Row(work, tuple(functools.partial(make, *options) for make, *options in setups), reference, target)


POOLED = ", union pooled"

# The reference is KaihuaTang/Scene-Graph-Benchmark.pytorch, timed elsewhere: see docs/performance.md.
ROWS = (
    _row("Step, Motifs, PredCls", 1.95, 0.95, (step, "motifs", "predcls")),
    _row("Step, Motifs, SGCls", 5.9, 1.5, (step, "motifs", "sgcls")),
    _row("Step, VCTree, PredCls", 11.7, 1.15, (step, "vctree", "predcls")),
    _row("Step, VCTree, SGCls", 23.9, 1.6, (step, "vctree", "sgcls")),
    _row(
        "Step, Transformer, either task", 1.7, 0.7, *((step, "transformer", t) for t in ("predcls", "sgcls"))
    ),
    _row("Inference, Motifs", 2.7, 0.45, (inference, "motifs")),
    _row("Inference, VCTree", 5.2, 0.52, (inference, "vctree")),
    _row("Inference, Transformer", 1.24, 0.25, (inference, "transformer")),
    _row("Scoring 1,000 PredCls images", 23, 0.5, (scoring, "predcls")),
    _row("Scoring 1,000 SGDet images", 87, 1.9, (scoring, "sgdet")),
    _row(f"Step, Motifs, PredCls{POOLED}", None, None, (step, "motifs", "predcls", False)),
    _row(f"Step, Transformer, either task{POOLED}", None, None, (step, "transformer", "sgcls", False)),
    _row(f"Inference, Motifs{POOLED}", None, None, (inference, "motifs", False)),
    _row(f"Inference, Transformer{POOLED}", None, None, (inference, "transformer", False)),
)
STREAMED_IMAGES = 1000
ACCELERATOR_ROWS = (
    _row(
        f"Inference, Motifs, 1,000 images{POOLED}", None, None, (inference, "motifs", False, STREAMED_IMAGES)
    ),
)


def measure(_: Path) -> Iterator[dict[str, Any]]:
    unit = timing.unit_seconds()
    peak = timing.peak_flops(unit)
    device = jax.devices()[0].device_kind
    print(f"Device: {device}. One unit: {unit:.3f} s. Peak: {peak / 1e9:,.0f} GFLOP/s.", file=sys.stderr)
    rows = ROWS if jax.default_backend() == "cpu" else ROWS + ACCELERATOR_ROWS
    for row in tqdm(rows, disable=None, leave=False):
        seconds, flops = max(_timed(setup()) for setup in row.setups)
        yield {
            "work": row.work,
            "seconds": seconds,
            "units": seconds / unit,
            "target_units": row.target_units,
            "times_reference": row.reference_units and row.reference_units * unit / seconds,
            "gflops": flops and flops / seconds / 1e9,
            "share_of_peak": flops and flops / seconds / peak,
        }


def _timed(work: Work) -> tuple[float, float | None]:
    # Earlier rows leave many traced objects, which would slow this row's garbage collection.
    jax.clear_caches()
    gc.collect()
    return timing.warm_seconds(work.call), work.flops
