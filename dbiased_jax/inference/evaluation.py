"""Scores a run on one split of a prepared set."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Int

from dbiased_jax import jax_runtime
from dbiased_jax.datasets import pipeline
from dbiased_jax.datasets.records import Example
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.errors import InputError
from dbiased_jax.formats import triplet_file
from dbiased_jax.inference import prior as frequency_prior
from dbiased_jax.inference.decoding import Decoding
from dbiased_jax.inference.engine import Engine
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.metrics.scorer import Scorer
from dbiased_jax.metrics.scores import Scores
from dbiased_jax.progress import progress_bar
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.weights import load_variables


class Evaluation:
    """The protocols count only images with relations, so the others are not read."""

    def __init__(
        self,
        run: Run,
        prepared: PreparedSet,
        split: str,
        zero_shot: Int[np.ndarray, "triplets 3"] | None = None,
    ) -> None:
        check_compatible(run, prepared)
        self._run, self._prepared, self._split, self._zero_shot = run, prepared, split, zero_shot
        self._index = prepared.index([split])
        self._images = np.flatnonzero(self._index.relations)
        if not len(self._images):
            raise InputError(f"no image in the {split} split of {prepared.folder} has a relation to score.")

    def examples(self) -> Iterator[Example]:
        stream = pipeline.examples(self._prepared, self._index, self._images, self._run.inputs.row_shapes)
        yield from progress_bar(f"Scoring {self._split}", len(self._images), "image", stream, leave=False)

    def score(self, predictions: Iterable[tuple[Example, PairScores]], decoding: Decoding) -> Scores:
        scorer = self._scorer()
        for example, scores in predictions:
            scorer.add(example.graph, decoding(scores))
        return scorer.result()

    def _scorer(self) -> Scorer:
        run, description = self._run, self._prepared.description
        caveats = list(description.caveats)
        trained_on = ("train", "val") if run.config.data.train_on_validation else ("train",)
        if self._split in trained_on and run.data_fingerprint == description.fingerprint:
            caveats.append("The model was trained on these images.")
        limit = run.inputs.max_detections
        if run.config.task == "sgdet" and limit and self._index.detections.max() > limit:
            caveats.append(f"Only the best {limit} detections of an image were used (data.max_detections).")
        return Scorer(
            run.vocabulary,
            protocol=description.protocol,
            task=run.config.task,
            split=self._split,
            seen=run.statistics.seen_triplets if self._zero_shot is None else None,
            zero_shot=self._zero_shot,
            tail=run.is_tail,
            caveats=caveats,
        )


def check_compatible(run: Run, prepared: PreparedSet) -> None:
    if prepared.vocabulary != run.vocabulary:
        raise InputError(
            f"{prepared.folder} has other classes or predicates than the run, or another order. "
            "Prepare it with --vocabulary and the run's vocabulary.json."
        )
    run.inputs.check(prepared.description.row_shapes, prepared.description.origin, str(prepared.folder))


def evaluate(
    workdir: Path,
    data: Path | None = None,
    split: str = "test",
    *,
    checkpoint: str | None = None,
    balance: float | None = None,
    prior: bool = False,
    zero_shot: Path | None = None,
) -> Scores:
    jax_runtime.tune()
    run = Run.open(workdir)
    prepared = PreparedSet(data or Path(os.path.normpath(workdir.resolve() / run.config.data.path)))
    if data is None and prepared.description.fingerprint != run.data_fingerprint:
        raise InputError(
            f"{prepared.folder} has changed since training. To score on it, name it with --data."
        )
    triplets = triplet_file.read(zero_shot, run.vocabulary) if zero_shot else None
    evaluation = Evaluation(run, prepared, split, triplets)
    if prior:
        return evaluation.score(frequency_prior.score_pairs(run, evaluation.examples()), Decoding())
    variables = load_variables(workdir, run, checkpoint)
    return evaluation.score(
        Engine(run).score_pairs(variables, evaluation.examples()), Decoding.of(run, balance)
    )
