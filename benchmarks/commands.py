"""Whole commands with their start-up and compilation, on labels and boxes under the default config."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import workloads
from benchmarks.processes import dbiased
from dbiased_jax.config.defaults import defaults

USUAL_IMAGES = 1000


def measure(scratch: Path) -> Iterator[dict[str, Any]]:
    for images in (USUAL_IMAGES, 10 * USUAL_IMAGES):
        folder = scratch / str(images)
        folder.mkdir()
        splits = {"train": images * 7 // 10, "val": images // 10, "test": images // 5}
        graph_set = workloads.random_set(splits, workloads.vocabulary_for(defaults()))
        source = workloads.write_lines(graph_set, folder / "labels.jsonl")
        cold, warm = (
            {
                line[0]: dbiased(*line, cache=folder / "cache")
                for line in _commands(source, folder / name, images)
            }
            for name in ("cold", "warm")
        )
        for verb in cold:
            times = {"cold_seconds": cold[verb].seconds, "warm_seconds": warm[verb].seconds}
            yield {
                "work": verb,
                "images": images,
                **times,
                "peak_mb": max(cold[verb].peak_mb, warm[verb].peak_mb),
            }


def _commands(source: Path, folder: Path, images: int) -> list[tuple[Any, ...]]:
    data, run, predictions = folder / "set", folder / "run", folder / "predictions.jsonl"
    return [
        ("convert", source, "--out", folder / "converted.jsonl"),
        ("prepare", source, "--out", data),
        ("train", "--data", data, "--workdir", run, f"--config.train.steps={images // 10}"),
        ("evaluate", "--workdir", run),
        ("predict", source, "--workdir", run, "--out", predictions),
        ("score", source, predictions, "--split", "all"),
    ]
