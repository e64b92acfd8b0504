"""Scores a run on one split of a prepared set. Each host does a share, and all get the whole result."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Int

from dbiased_jax.batching import pipeline
from dbiased_jax.config import paths
from dbiased_jax.core.errors import InputError
from dbiased_jax.datasets.records import Example
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.formats import triplet_file
from dbiased_jax.inference import frequency_prior, on_detections
from dbiased_jax.inference.decoding import Decoding, Dial
from dbiased_jax.inference.engine import Engine
from dbiased_jax.metrics import example_images
from dbiased_jax.metrics.example_images import ExampleImage
from dbiased_jax.metrics.frontier import BALANCES, Balance
from dbiased_jax.metrics.outcomes import Outcomes
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.metrics.scorer import Scorer
from dbiased_jax.metrics.scores import Scores, describe_inputs
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.trained_model import TrainedModel
from dbiased_jax.runtime import hosts
from dbiased_jax.runtime.progress import progress_bar

Predictions = Iterable[tuple[Example, PairScores]]
"""For the images of `Evaluation.examples`, in their order."""


class Evaluation:
    """Under several hosts, all of them must call the same methods in the same order."""

    def __init__(
        self,
        run: Run,
        prepared: PreparedSet,
        split: str,
        zero_shot: Int[np.ndarray, "triplets 3"] | None = None,
        detected: bool = False,
    ) -> None:
        """With `detected`, a PredCls run is scored as SGDet."""
        check_compatible(run, prepared)
        self._task = "sgdet" if detected else run.config.task
        self._fields = on_detections.fields_to_read(run, prepared) if detected else run.inputs.row_shapes
        self._run, self._prepared, self._split = run, prepared, split
        self._zero_shot = run.zero_shot if zero_shot is None else zero_shot
        self._index = prepared.index([split])
        relations = self._index.relations
        if not relations.any():
            raise InputError(f"no image in the {split} split of {prepared.folder} has a relation to score.")
        # Only Open Images counts anything on an image without relations: its false positives.
        counts_all = prepared.description.protocol == "open-images"
        images = np.arange(len(relations)) if counts_all else np.flatnonzero(relations)
        # Shares are unbroken stretches, so that merging restores the order, which breaks the ties in AP.
        self._share = np.array_split(images, hosts.count())[hosts.index()]

    def examples(self) -> Iterator[Example]:
        """This host's share of the images."""
        stream = pipeline.examples(self._prepared, self._index, self._share, self._fields)
        yield from progress_bar(f"Scoring {self._split}", len(self._share), "image", stream, leave=False)

    def score(self, predictions: Predictions, decoding: Decoding, frontier: bool = False) -> Scores:
        return self._score(predictions, decoding, frontier, outcomes=False)[0]

    def examine(
        self, predictions: Predictions, decoding: Decoding
    ) -> tuple[Scores, Outcomes, tuple[ExampleImage, ...]]:
        """All that a finished run records, with the frontier if the method has one."""
        chosen = example_images.choose(self._index.relations, self._index.predicates)
        shown = []

        def watched() -> Predictions:
            for image, (example, scores) in zip(self._share.tolist(), predictions, strict=True):
                if image in chosen:
                    shown.append(
                        example_images.describe(example.graph, decoding(scores), self._run.vocabulary)
                    )
                yield example, scores

        scores, outcomes = self._score(watched(), decoding, self._run.method.has_posterior, outcomes=True)
        assert outcomes is not None
        parts = hosts.gather_arrays({"examples": example_images.to_array(shown)})
        return scores, outcomes, sum((example_images.from_array(part["examples"]) for part in parts), ())

    def best_balance(self, predictions: Predictions, figure: str) -> tuple[float, float]:
        """The lowest balance at which `figure` is highest, and its value there."""
        # The frontier would not do: it lacks most figures, such as the APs that Open Images is judged by.
        dial, scorers = Dial(self._run), [self._scorer() for _ in BALANCES]
        for example, scores in predictions:
            for scorer, dialled in zip(scorers, dial(scores), strict=True):
                scorer.add(example.graph, dialled)
        values = [self._of_all_hosts(scorer).result().metrics[figure] for scorer in scorers]
        return BALANCES[int(np.argmax(values))], max(values)

    def _score(
        self, predictions: Predictions, decoding: Decoding, frontier: bool, outcomes: bool
    ) -> tuple[Scores, Outcomes | None]:
        dial, scorer = Dial(self._run) if frontier else None, self._scorer(frontier, outcomes)
        for example, scores in predictions:
            scorer.add(example.graph, decoding(scores), dial(scores) if dial else ())
        scorer = self._of_all_hosts(scorer, frontier, outcomes)
        return dataclasses.replace(scorer.result(), balance=decoding.balance), scorer.outcomes()

    def _of_all_hosts(self, own: Scorer, frontier: bool = False, outcomes: bool = False) -> Scorer:
        if hosts.count() == 1:
            return own
        merged = self._scorer(frontier, outcomes)
        for state in hosts.gather_arrays(own.state()):
            merged.merge(state)
        return merged

    def _scorer(self, frontier: bool = False, outcomes: bool = False) -> Scorer:
        run, description = self._run, self._prepared.description
        caveats = list(description.caveats)
        trained_on = ("train", "val") if run.config.data.train_on_validation else ("train",)
        if self._split in trained_on and run.data_fingerprint == description.fingerprint:
            caveats.append("The model was trained on these images.")
        if self._zero_shot is not None:
            caveats.append(f"Zero-shot recall follows a fixed list of {len(self._zero_shot):,} triplets.")
        limit = run.inputs.max_detections
        if self._task == "sgdet" and limit and self._index.detections.max() > limit:
            caveats.append(f"Only the best {limit} detections of an image were used (data.max_detections).")
        if self._task != run.config.task:
            caveats.append("The model was trained on annotated boxes, and is scored on detections.")
        seen = run.statistics.seen_triplets  # A model that was given other names has none.
        return Scorer(
            run.vocabulary,
            protocol=description.protocol,
            task=self._task,
            split=self._split,
            seen=seen if self._zero_shot is None and len(seen) else None,
            zero_shot=self._zero_shot,
            tail=run.is_tail,
            caveats=caveats,
            data=self._prepared.folder.resolve().name,
            inputs=describe_inputs(run.inputs.row_shapes),
            frontier=frontier,
            outcomes=outcomes,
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
    balance: Balance | None = None,
    frontier: bool = False,
    prior: bool = False,
    zero_shot: Path | None = None,
    detected: bool = False,
) -> Scores:
    if prior and (frontier or detected or balance is not None):
        raise InputError(
            "the frequency prior takes no balance, has no frontier, and keeps to the run's task. "
            "Leave out --prior, or those."
        )
    hosts.initialize()
    model = TrainedModel.load(workdir, checkpoint)
    run = model.run
    if not (data or run.config.data.path):
        raise InputError(f"{workdir} is an export, which names no data. Give a prepared set with --data.")
    prepared = PreparedSet(data or paths.from_run(run.config.data.path, workdir))
    if data is None and prepared.description.fingerprint != run.data_fingerprint:
        raise InputError(
            f"{prepared.folder} has changed since training. To score on it, name it with --data."
        )
    run, variables, _ = model.renamed(prepared.vocabulary) if model.lexicon else model
    triplets = triplet_file.read(zero_shot, run.vocabulary) if zero_shot else None
    evaluation = Evaluation(run, prepared, split, triplets, detected)
    if prior and not len(run.statistics.triplets):
        raise InputError("a model that was given other names has no frequency prior. Leave out --prior.")
    if prior:
        return evaluation.score(frequency_prior.score_pairs(run, evaluation.examples()), Decoding())
    decoding = Decoding.of(run, balance)
    score_pairs = functools.partial(on_detections.score_pairs, run) if detected else Engine(run).score_pairs
    return evaluation.score(score_pairs(variables, evaluation.examples()), decoding, frontier)
