"""Scores predictions image by image, by the Visual Genome, the Open Images or the VRD protocol."""

import functools
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from jaxtyping import Bool, Int

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import MAX_BOXES, TASKS, Protocol, SceneGraph, Vocabulary
from dbiased_jax.formats.repeats import merge
from dbiased_jax.formats.validation import refuse_fractions
from dbiased_jax.metrics import input_checks, metric_values, repeated_boxes
from dbiased_jax.metrics.frontier import BALANCES, Frontier
from dbiased_jax.metrics.matching import annotated_pairs, class_codes
from dbiased_jax.metrics.outcomes import Outcomes, predicates_on_pairs
from dbiased_jax.metrics.protocols import PROTOCOL_RULES, Shortlist
from dbiased_jax.metrics.ranking import PairScores, Ranking, ranker_for, scores_or_ones
from dbiased_jax.metrics.recall import CUTOFFS
from dbiased_jax.metrics.scores import Scores
from dbiased_jax.metrics.tally import RankedImage, Tally

IMAGES_PER_MATCH = 128
RELATIONS_PER_MATCH = 2**16
"""Fewer images are matched at once when they have this many annotated relations."""

_TOP_K = max(CUTOFFS)
_NO_PREDICTION = SceneGraph(
    "", np.zeros((0, 4), np.float32), np.zeros(0, np.int32), np.zeros((0, 3), np.int32)
)


class Scorer:
    """Call `add` once for each image of a split, then `result`. docs/evaluation.md defines the figures.

    Args:
        vocabulary: Mean recall averages over all its predicates, also those that no image has.
        protocol: "vg", "open-images" or "vrd".
        task: "predcls" and "sgcls" add A@K. Detection mAP is given for all but "predcls".
        split: Only names the result, as do `data` (the data set) and `inputs` (what the model saw).
        seen: The (subject class, object class, predicate) rows of the training set. Adds zR@K on all others.
        zero_shot: In place of `seen`, the rows that are zero-shot.
        tail: True at the ids of rare predicates; entry 0 is the background. Adds head and tail recall.
        caveats: Sentences to pass on with the result.
        frontier: Adds the frontier to the result. `add` then needs `dialled`.
        outcomes: Keeps what `outcomes` gives, at 12 to 16 bytes for each annotated relation.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        *,
        protocol: Protocol = "vg",
        task: str | None = None,
        split: str | None = None,
        data: str | None = None,
        inputs: str | None = None,
        seen: Int[np.ndarray, "seen 3"] | None = None,
        zero_shot: Int[np.ndarray, "zero_shot 3"] | None = None,
        tail: Bool[np.ndarray, " ids"] | None = None,
        caveats: Iterable[str] = (),
        frontier: bool = False,
        outcomes: bool = False,
    ) -> None:
        predicates = len(vocabulary.predicates)
        tail = None if tail is None else np.array(tail)
        if protocol not in PROTOCOL_RULES:
            raise InputError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOL_RULES)}")
        if task is not None and task not in TASKS:
            raise InputError(f"unknown task {task!r}; choose from {', '.join(TASKS)}")
        if seen is not None and zero_shot is not None:
            raise InputError("both seen and zero-shot triplets are given; give one of them")
        if tail is not None and (tail.dtype != bool or tail.shape != (predicates + 1,)):
            raise InputError(f"tail must be {predicates + 1} booleans: the background, then each predicate")
        self._vocabulary, self._tail = vocabulary, tail
        tail_ids = [] if tail is None else tail[1:].nonzero()[0].tolist()
        self._scores_of = functools.partial(
            Scores,
            protocol=protocol,
            task=task,
            split=split,
            data=data,
            inputs=inputs,
            tail_predicates=tuple(vocabulary.predicates[index] for index in tail_ids),
            caveats=(caveats,) if isinstance(caveats, str) else tuple(caveats),
        )
        self._balances = BALANCES if frontier else ()
        is_zero_shot = _zero_shot_test(seen, zero_shot, vocabulary)
        self._tally = Tally(
            vocabulary, PROTOCOL_RULES[protocol], task, is_zero_shot, self._balances, outcomes
        )
        self._pending: list[RankedImage] = []
        self._pending_relations = 0
        self._in_pixels = {"annotated": _NO_PREDICTION, "predicted": _NO_PREDICTION}

    def add(
        self,
        truth: SceneGraph,
        prediction: PairScores | SceneGraph | None,
        dialled: Iterable[PairScores] = (),
    ) -> None:
        """Counts one image. With no prediction, all its relations are missed.

        For the frontier, `dialled` gives the same prediction with the probabilities of each of `BALANCES`.
        """
        prediction = _NO_PREDICTION if prediction is None else prediction
        if not isinstance(truth, SceneGraph):
            raise InputError(f"the truth must be a SceneGraph, not {type(truth).__name__}")
        try:
            input_checks.check_graph("annotated", truth, self._vocabulary)
            input_checks.check_prediction(prediction, truth, self._vocabulary)
            if len(truth.labels) > MAX_BOXES:
                truth = merge(truth)
            if isinstance(prediction, SceneGraph) and (
                len(prediction.labels) > MAX_BOXES or repeated_boxes.originals(truth, prediction) is not None
            ):
                prediction = merge(prediction)
            input_checks.check_box_counts(truth, prediction)
            rankings = self._rank(truth, prediction, dialled)
        except InputError as error:
            raise InputError(f"image {truth.id!r}: {error}") from None
        if self._tally.outcomes and len(truth.relations):
            self._tally.outcomes.add(
                relation_counts=np.array([len(truth.relations)]),
                predicates=truth.relations[:, 2],
                predicted=predicates_on_pairs(truth, prediction),
            )
        self._pending.append(
            RankedImage(
                _copy(truth, truth, truth.relations),
                _copy(truth, prediction, _NO_PREDICTION.relations),
                scores_or_ones(prediction.object_scores, len(prediction.labels)).copy(),
                rankings,
            )
        )
        self._pending_relations += len(truth.relations)
        if len(self._pending) == IMAGES_PER_MATCH or self._pending_relations >= RELATIONS_PER_MATCH:
            self._match_pending()

    def result(self) -> Scores:
        """The figures of all images so far. More may be added afterwards."""
        tally = self._match_pending()
        images, without_relations, without_prediction = tally.image_counts.tolist()
        if not images:
            raise InputError("there is nothing to score: no image has an annotated relation")
        precisions = metric_values.relation_precisions(tally)
        by_predicate = metric_values.per_predicate(tally, precisions)
        points = tuple(metric_values.frontier_point(tally, balance) for balance in self._balances)
        return self._scores_of(
            metrics=metric_values.overall(tally, precisions, self._tail),
            per_predicate=dict(zip(self._vocabulary.predicates, by_predicate, strict=True)),
            images=images,
            images_without_relations=without_relations,
            images_without_prediction=without_prediction,
            frontier=Frontier(points) if points else None,
        )

    def outcomes(self) -> Outcomes | None:
        """None unless they were asked for."""
        log = self._match_pending().outcomes
        return Outcomes(len(self._vocabulary.predicates), **log.columns()) if log else None

    def state(self) -> dict[str, np.ndarray]:
        """All that was counted so far, for `merge`."""
        return self._match_pending().state()

    def merge(self, state: Mapping[str, np.ndarray]) -> None:
        """Exactly as if the images of another scorer, made with the same arguments, were added here now."""
        self._match_pending().merge(state)

    def _rank(
        self, truth: SceneGraph, prediction: PairScores | SceneGraph, dialled: Iterable[PairScores]
    ) -> dict[Shortlist, Ranking]:
        originals = repeated_boxes.originals(truth, prediction)
        by_balance = zip(self._balances, dialled, strict=True)
        balance, ranker = None, ranker_for(prediction, _TOP_K, originals)
        rankings = {}
        for shortlist in self._tally.shortlists:
            if shortlist.balance != balance:
                balance, scores = next(by_balance)
                ranker = ranker_for(scores, _TOP_K, originals)
            if shortlist.annotated_pairs_only:
                ranking = ranker.rank_pairs(annotated_pairs(truth, prediction))
            elif shortlist.per_pair is None and originals is not None:
                ranking = ranker_for(prediction, _TOP_K).rank(per_pair=None)
            else:
                ranking = ranker.rank(shortlist.per_pair)
            floor = shortlist.score_above
            rankings[shortlist] = ranking if floor is None else ranking.select(ranking.scores > floor)
        next(by_balance, None)  # Refuses more predictions than balances.
        return rankings

    def _match_pending(self) -> Tally:
        if self._pending:
            self._refuse_fractions("annotated", [image.truth for image in self._pending])
            self._refuse_fractions("predicted", [image.predicted for image in self._pending])
            self._tally.add(self._pending)
            self._pending, self._pending_relations = [], 0
        return self._tally

    def _refuse_fractions(self, side: str, graphs: list[SceneGraph]) -> None:
        # A speck at the origin is told from rounded fractions by other images, so one of them is kept.
        graphs = [*graphs, self._in_pixels[side]]
        refuse_fractions(graphs, f"the {side} boxes")
        self._in_pixels[side] = max(graphs, key=lambda graph: graph.boxes.max(initial=0))


def _copy(image: SceneGraph, objects: PairScores | SceneGraph, relations: np.ndarray) -> SceneGraph:
    """A caller may refill its own arrays before they are matched."""
    boxes = objects.boxes.astype(np.float32)
    return SceneGraph(image.id, boxes, objects.labels.copy(), relations.copy(), image.size)


def _zero_shot_test(
    seen: np.ndarray | None, zero_shot: np.ndarray | None, vocabulary: Vocabulary
) -> Callable[[np.ndarray], np.ndarray]:
    """Tells which `class_codes` are zero-shot. Without either list, none is."""
    name, listed = ("zero-shot", zero_shot) if seen is None else ("seen", seen)
    triplets = np.asarray(listed) if listed is not None and len(listed) else np.zeros((0, 3), np.int32)
    input_checks.check_class_triplets(name, triplets, vocabulary)
    subjects, objects, predicates = triplets.astype(np.int64).T
    known = np.sort(class_codes(subjects, objects, predicates, vocabulary))
    return lambda codes: (known.searchsorted(codes, "right") > known.searchsorted(codes)) == (seen is None)
