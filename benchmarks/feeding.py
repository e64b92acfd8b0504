"""Whether the input pipeline keeps up, at the paper's sizes and with pooled union features."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks import timing, workloads
from dbiased_jax.config import loading
from dbiased_jax.core.features import ImageFeatures
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.prepare import writer
from dbiased_jax.runs.run import Run
from dbiased_jax.runtime.replication import replicate
from dbiased_jax.training.loop import LOG_EVERY, Clock
from dbiased_jax.training.planning import plan_run
from dbiased_jax.training.step import make_initializer, make_train_step
from dbiased_jax.training.train import METRICS, train
from dbiased_jax.training.training_batches import Feed

STREAMED_STEPS = 500


def measure(scratch: Path) -> Iterator[dict[str, Any]]:
    config, random = loading.load("vg150", ["--config.model.word_vectors="]), np.random.default_rng(0)
    graph_set = workloads.random_set({"train": 2000, "test": 10}, workloads.vocabulary_for(config))
    feature_map, rows = (
        workloads.noise(random, *workloads.MAP_SHAPE),
        workloads.noise(random, 62, workloads.FEATURES),
    )
    source = workloads.RandomFeatures(lambda graph: ImageFeatures(feature_map, rows[: len(graph.boxes)]))
    writer.write(graph_set, scratch / "set", source)
    prepared = PreparedSet(scratch / "set")
    run = plan_run(config, prepared)
    feed, devices = Feed(run, prepared), jax.device_count()

    masks: list[np.ndarray] = []
    stream = feed.batches(range(STREAMED_STEPS), devices)
    seconds = timing.seconds(lambda: masks.extend(batch.pairs.mask.copy() for batch in stream))
    yield {
        "work": "Pipeline alone, images a second",
        "value": STREAMED_STEPS * config.train.batch_size / seconds,
    }
    used = sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks)
    yield {"work": "Share of pair rows that is padding", "value": float(1 - used)}
    plan = feed.plan(devices)
    shapes = [plan.shape(images) for images in plan.images(0, config.train.steps)]
    yield {"work": f"Compiled shapes in {config.train.steps:,} steps", "value": len(set(shapes))}

    # The window of steps to compare is the first in which nothing is compiled.
    starts = range(0, config.train.steps, LOG_EVERY)
    start = next(start for start in starts if set(shapes[start : start + LOG_EVERY]) <= set(shapes[:start]))
    config.train.steps, config.data.shapes = start + LOG_EVERY, run.config.data.shapes
    train(loading.Request.whole(config), scratch / "run", prepared.folder)
    real = json.loads((scratch / "run" / METRICS).read_text())["history"]["steps_per_second"][-1][1]
    bare = _bare_rate(run, feed, range(start, start + LOG_EVERY))
    yield {"work": "Real training, steps a second", "value": real}
    yield {"work": "Bare step on the same batches, steps a second", "value": bare}
    yield {"work": "Real over bare", "value": real / bare}


def _bare_rate(run: Run, feed: Feed, steps: range) -> float:
    devices, clock = jax.devices(), Clock(0, 0, run.config.train.steps)
    batches = list(feed.batches(steps, len(devices)))
    step, state = make_train_step(run, devices), replicate(make_initializer(run)(0), devices)
    for batch in {(batch.objects.mask.shape, batch.pairs.mask.shape): batch for batch in batches}.values():
        state, _ = jax.block_until_ready(step(state, batch, clock))
    began = time.perf_counter()
    for batch in batches:
        state, _ = step(state, batch, clock)
    jax.block_until_ready(state)
    return len(batches) / (time.perf_counter() - began)
