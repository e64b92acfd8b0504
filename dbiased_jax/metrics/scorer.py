"""Scores predictions image by image, by the Visual Genome, the Open Images or the VRD protocol."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float32, Int

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import MAX_BOXES, PROTOCOLS, TASKS, Protocol, SceneGraph, Vocabulary
from dbiased_jax.formats.repeats import merge
from dbiased_jax.formats.validation import refuse_fractions
from dbiased_jax.metrics import input_checks, metric_values, repeats
from dbiased_jax.metrics.detection import DetectionPrecision
from dbiased_jax.metrics.frontier import BALANCES, Frontier, Point
from dbiased_jax.metrics.matching import (
    Matches,
    Objects,
    Triplets,
    annotated_pairs,
    class_codes,
    one_to_one_ranks,
)
from dbiased_jax.metrics.outcomes import MISSED, OutcomeLog, Outcomes, predicates_on_pairs
from dbiased_jax.metrics.precision import CandidateLog, all_point_ap
from dbiased_jax.metrics.ranking import (
    DenseRanker,
    ListRanker,
    PairScores,
    Ranking,
    ranker_for,
    scores_or_ones,
)
from dbiased_jax.metrics.recall import CUTOFFS, Recall
from dbiased_jax.metrics.scores import Scores

IMAGES_PER_MATCH = 128
RELATIONS_PER_MATCH = 2**16
"""Fewer images are matched at once when they have this many annotated relations."""
OPEN_IMAGES_MIN_SCORE = 1e-5

CONSTRAINED, UNCONSTRAINED, ANNOTATED_PAIRS, TOP_TWO = "constrained", "unconstrained", "pairs", "top two"
ONE_TO_ONE, PHRASES = "one to one", "phrases"

View = str | tuple[str, float]
"""A way of ranking and matching; for a point of the frontier, with its balance."""

_POOLED_VIEWS = {"open-images": TOP_TWO, "vrd": ONE_TO_ONE}
"""Where a protocol's R comes from, if it is pooled over the images."""
_OUTCOME_RANKS: dict[View, str] = {
    CONSTRAINED: "ranks",
    TOP_TWO: "top_two_ranks",
    ONE_TO_ONE: "one_to_one_ranks",
}
_NO_PREDICTION = SceneGraph(
    "", np.zeros((0, 4), np.float32), np.zeros(0, np.int32), np.zeros((0, 3), np.int32)
)


class _RankedImage(NamedTuple):
    """What matching needs of an image. The arrays are copies, as a caller may refill its own."""

    truth: SceneGraph
    predicted: SceneGraph
    """Without its relations, which are in `rankings`."""
    object_scores: Float32[np.ndarray, " predicted"]
    rankings: dict[View, Ranking]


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
        tail: Bool[np.ndarray, " predicates+1"] | None = None,
        caveats: Iterable[str] = (),
        frontier: bool = False,
        outcomes: bool = False,
    ) -> None:
        predicates = len(vocabulary.predicates)
        tail = None if tail is None else np.array(tail)
        if protocol not in PROTOCOLS:
            raise InputError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
        if task is not None and task not in TASKS:
            raise InputError(f"unknown task {task!r}; choose from {', '.join(TASKS)}")
        if seen is not None and zero_shot is not None:
            raise InputError("both seen and zero-shot triplets are given; give one of them")
        if tail is not None and (tail.dtype != bool or tail.shape != (predicates + 1,)):
            raise InputError(f"tail must be {predicates + 1} booleans: the background, then each predicate")
        self._vocabulary = vocabulary
        self._protocol = protocol
        self._task = task
        self._split = split
        self._data = data
        self._inputs = inputs
        self._tail = tail
        self._caveats = (caveats,) if isinstance(caveats, str) else tuple(caveats)
        self._seen = _sorted_codes("seen", seen, vocabulary)
        self._zero_shot = _sorted_codes("zero-shot", zero_shot, vocabulary)

        self._recalls: dict[View, Recall] = {
            CONSTRAINED: Recall(predicates),
            UNCONSTRAINED: Recall(predicates),
        }
        self._precisions: dict[str, CandidateLog] = {}
        if task in ("predcls", "sgcls"):
            self._recalls[ANNOTATED_PAIRS] = Recall(predicates)
        self._pooled = _POOLED_VIEWS.get(protocol, "")
        if self._pooled:
            self._recalls[self._pooled] = Recall(predicates)
        if protocol == "vrd":
            self._recalls[PHRASES] = Recall(predicates)
        if protocol == "open-images":
            self._precisions = {"AP_rel": CandidateLog(), "AP_phr": CandidateLog()}
        self._balances = BALANCES if frontier else ()
        for name in (CONSTRAINED, self._pooled):
            if name in self._recalls:
                self._recalls |= {(name, balance): Recall(predicates) for balance in self._balances}
        self._outcomes = OutcomeLog() if outcomes else None
        self._detection = None if task == "predcls" else DetectionPrecision(len(vocabulary.objects))
        self._annotated = np.zeros(predicates, np.int64)
        self._pending: list[_RankedImage] = []
        self._pending_relations = 0
        self._in_pixels = {"annotated": _NO_PREDICTION, "predicted": _NO_PREDICTION}
        self._images = self._images_without_relations = self._images_without_prediction = 0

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
            input_checks.check_truth(truth, self._vocabulary)
            input_checks.check_prediction(prediction, truth, self._vocabulary)
            if len(truth.labels) > MAX_BOXES:
                truth = merge(truth)
            if isinstance(prediction, SceneGraph) and (
                len(prediction.labels) > MAX_BOXES or repeats.originals(truth, prediction) is not None
            ):
                prediction = merge(prediction)
            input_checks.check_box_counts(truth, prediction)
            rankings = self._rank(truth, prediction, dialled)
        except InputError as error:
            raise InputError(f"image {truth.id!r}: {error}") from None
        if len(truth.relations):
            self._images += 1
            self._images_without_prediction += not len(rankings[CONSTRAINED].relations)
            if self._outcomes:
                self._outcomes.add(
                    relation_counts=np.array([len(truth.relations)]),
                    predicates=truth.relations[:, 2],
                    predicted=predicates_on_pairs(truth, prediction),
                )
        else:
            self._images_without_relations += 1
        self._pending.append(
            _RankedImage(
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
        if not self._images:
            raise InputError("there is nothing to score: no image has an annotated relation")
        self._match_pending()
        precisions = {
            name: log.average_precisions(self._annotated, all_point_ap)
            for name, log in self._precisions.items()
        }
        tail_ids = [] if self._tail is None else self._tail[1:].nonzero()[0].tolist()
        return Scores(
            metrics=self._metrics(precisions),
            per_predicate=self._per_predicate(precisions),
            images=self._images,
            protocol=self._protocol,
            task=self._task,
            split=self._split,
            data=self._data,
            inputs=self._inputs,
            images_without_relations=self._images_without_relations,
            images_without_prediction=self._images_without_prediction,
            tail_predicates=tuple(self._vocabulary.predicates[index] for index in tail_ids),
            caveats=self._caveats,
            frontier=self._frontier() if self._balances else None,
        )

    def outcomes(self) -> Outcomes | None:
        """None unless they were asked for."""
        self._match_pending()
        return Outcomes(len(self._annotated), **self._outcomes.columns()) if self._outcomes else None

    def state(self) -> dict[str, np.ndarray]:
        """All that was counted so far, for `merge`."""
        self._match_pending()
        images = self._images, self._images_without_relations, self._images_without_prediction
        state = {
            "images": np.array(images),
            "totals": np.concatenate([total.ravel() for total in self._totals()]),
        }
        for name, log in self._logs().items():
            state |= {f"{name}/{column}": values for column, values in log.columns().items()}
        return state

    def merge(self, state: Mapping[str, np.ndarray]) -> None:
        """Exactly as if the images of another scorer, made with the same arguments, were added here now."""
        self._match_pending()
        images, without_relations, without_prediction = state["images"].tolist()
        self._images += images
        self._images_without_relations += without_relations
        self._images_without_prediction += without_prediction
        totals = self._totals()
        ends = np.cumsum([total.size for total in totals[:-1]])
        for total, other in zip(totals, np.split(state["totals"], ends), strict=True):
            total += other.reshape(total.shape)
        for name, log in self._logs().items():
            prefix = f"{name}/"
            log.add(**{key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)})

    def _totals(self) -> list[np.ndarray]:
        totals = [self._annotated, *(total for recall in self._recalls.values() for total in recall.totals())]
        return totals + ([self._detection.annotated] if self._detection else [])

    def _logs(self) -> dict[str, CandidateLog | OutcomeLog]:
        logs: dict[str, CandidateLog | OutcomeLog] = dict(self._precisions)
        if self._detection:
            logs["detection"] = self._detection.log
        if self._outcomes:
            logs["outcomes"] = self._outcomes
        return logs

    def _rank(
        self, truth: SceneGraph, prediction: PairScores | SceneGraph, dialled: Iterable[PairScores]
    ) -> dict[View, Ranking]:
        originals = repeats.originals(truth, prediction)
        ranker = ranker_for(prediction, max(CUTOFFS), originals)
        unconstrained = ranker if originals is None else ranker_for(prediction, max(CUTOFFS))
        rankings: dict[View, Ranking] = {
            CONSTRAINED: ranker.rank(per_pair=1),
            UNCONSTRAINED: unconstrained.rank(per_pair=None),
        }
        rankings[ONE_TO_ONE] = rankings[PHRASES] = rankings[CONSTRAINED]
        if ANNOTATED_PAIRS in self._recalls:
            rankings[ANNOTATED_PAIRS] = ranker.rank_pairs(annotated_pairs(truth, prediction))
        if TOP_TWO in self._recalls:
            rankings[TOP_TWO] = _top_two(ranker)
        for balance, scores in zip(self._balances, dialled, strict=True):
            ranker = ranker_for(scores, max(CUTOFFS), originals)
            rankings[CONSTRAINED, balance] = rankings[ONE_TO_ONE, balance] = ranker.rank(per_pair=1)
            if TOP_TWO in self._recalls:
                rankings[TOP_TWO, balance] = _top_two(ranker)
        return rankings

    def _refuse_fractions(self, side: str, graphs: list[SceneGraph]) -> None:
        # A speck at the origin is told from rounded fractions by other images, so one of them is kept.
        graphs = [*graphs, self._in_pixels[side]]
        refuse_fractions(graphs, f"the {side} boxes")
        self._in_pixels[side] = max(graphs, key=lambda graph: graph.boxes.max(initial=0))

    def _match_pending(self) -> None:
        if not self._pending:
            return
        self._refuse_fractions("annotated", [image.truth for image in self._pending])
        self._refuse_fractions("predicted", [image.predicted for image in self._pending])
        images, self._pending, self._pending_relations = self._pending, [], 0
        annotated, predicted = _join_objects(images)
        truth = Triplets.join(annotated, [image.truth.relations for image in images], self._vocabulary)
        self._annotated += np.bincount(truth.predicates - 1, minlength=len(self._annotated))
        is_zero_shot = self._is_zero_shot(truth.classes)
        for name, recall in self._recalls.items():
            rankings = [image.rankings[name] for image in images]
            candidates = Triplets.join(
                predicted, [ranking.relations for ranking in rankings], self._vocabulary
            )
            if (name if isinstance(name, str) else name[0]) in (ONE_TO_ONE, PHRASES):
                ranks = one_to_one_ranks(candidates, truth, phrases=name == PHRASES)
            else:
                ranks, true_positives = Matches.find(candidates, truth, precision=name == TOP_TWO)
            recall.add(truth, ranks, is_zero_shot)
            if self._outcomes and name in _OUTCOME_RANKS:
                self._outcomes.add(**{_OUTCOME_RANKS[name]: np.minimum(ranks, MISSED)})
            if name == TOP_TWO:
                scores = np.concatenate([ranking.scores for ranking in rankings])
                for log, is_hit in zip(self._precisions.values(), true_positives, strict=True):
                    log.add(candidates.predicates, scores, is_hit)
        counted = [image for image in images if len(image.truth.relations)]
        if self._detection and counted:
            scores = np.concatenate([image.object_scores for image in counted])
            self._detection.add(*_join_objects(counted), scores)

    def _is_zero_shot(self, codes: Int[np.ndarray, " relations"]) -> Bool[np.ndarray, " relations"]:
        if self._seen is not None:
            return ~_contains(self._seen, codes)
        if self._zero_shot is not None:
            return _contains(self._zero_shot, codes)
        return np.zeros(len(codes), bool)

    def _metrics(self, precisions: dict[str, np.ndarray]) -> dict[str, float]:
        metrics = metric_values.recalls(self._recalls[CONSTRAINED])
        metrics |= metric_values.recalls(self._recalls[UNCONSTRAINED], "ng-")
        if self._pooled:
            for k in CUTOFFS:
                metrics[f"vg_R@{k}"], metrics[f"vg_ng-R@{k}"] = metrics[f"R@{k}"], metrics.pop(f"ng-R@{k}")
        if ONE_TO_ONE in self._recalls:
            metrics |= metric_values.at_cutoffs("R", self._recalls[ONE_TO_ONE].pooled())
            metrics |= metric_values.at_cutoffs("phrase-R", self._recalls[PHRASES].pooled())
        if TOP_TWO in self._recalls:
            all_images = self._images + self._images_without_relations
            metrics |= metric_values.open_images(
                self._recalls[TOP_TWO], precisions, self._annotated, all_images
            )
        metrics |= metric_values.trade_offs(metrics)
        metrics |= metric_values.group_recalls(self._recalls[CONSTRAINED], self._tail)
        if ANNOTATED_PAIRS in self._recalls:
            metrics |= metric_values.at_cutoffs("A", self._recalls[ANNOTATED_PAIRS].pooled())
        if self._detection:
            metrics["detection_mAP"] = 100 * self._detection.mean()
        return metrics

    def _frontier(self) -> Frontier:
        recalls = self._recalls
        return Frontier(
            tuple(
                Point(
                    at,
                    metric_values.frontier_point(recalls[CONSTRAINED, at], recalls.get((self._pooled, at))),
                )
                for at in self._balances
            )
        )

    def _per_predicate(self, precisions: dict[str, np.ndarray]) -> dict[str, dict[str, float]]:
        constrained = self._recalls[CONSTRAINED].by_predicate.means()
        unconstrained = self._recalls[UNCONSTRAINED].by_predicate.means()
        return {
            predicate: {
                "gt_count": int(self._annotated[index]),
                **metric_values.at_cutoffs("R", constrained[:, index]),
                **metric_values.at_cutoffs("ng-R", unconstrained[:, index]),
                **{name: 100 * float(values[index]) for name, values in precisions.items()},
            }
            for index, predicate in enumerate(self._vocabulary.predicates)
        }


def _top_two(ranker: DenseRanker | ListRanker) -> Ranking:
    ranking = ranker.rank(per_pair=2)
    return ranking.select(ranking.scores > OPEN_IMAGES_MIN_SCORE)


def _join_objects(images: list[_RankedImage]) -> tuple[Objects, Objects]:
    """The annotated and the predicted boxes."""
    annotated, predicted = (
        Objects.join([graph.boxes for graph in graphs], [graph.labels for graph in graphs])
        for graphs in ([image.truth for image in images], [image.predicted for image in images])
    )
    return annotated, predicted


def _copy(image: SceneGraph, objects: PairScores | SceneGraph, relations: np.ndarray) -> SceneGraph:
    boxes = objects.boxes.astype(np.float32)
    return SceneGraph(image.id, boxes, objects.labels.copy(), relations.copy(), image.size)


def _sorted_codes(name: str, triplets: np.ndarray | None, vocabulary: Vocabulary) -> np.ndarray | None:
    if triplets is None:
        return None
    triplets = np.asarray(triplets) if len(triplets) else np.zeros((0, 3), np.int32)
    input_checks.check_class_triplets(name, triplets, vocabulary)
    subjects, objects, predicates = triplets.astype(np.int64).T
    return np.sort(class_codes(subjects, objects, predicates, vocabulary))


def _contains(ordered: Int[np.ndarray, " known"], codes: np.ndarray) -> Bool[np.ndarray, " codes"]:
    return ordered.searchsorted(codes, side="right") > ordered.searchsorted(codes)
