"""Matches batches of ranked images with their annotations, and keeps the counts that figures come from."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32

from dbiased_jax.core.graphs import SceneGraph, Vocabulary
from dbiased_jax.metrics import detection_precision
from dbiased_jax.metrics.average_precision import CandidateLog
from dbiased_jax.metrics.matching import JoinedBoxes, Triplets, true_positives
from dbiased_jax.metrics.outcomes import MISSED, OutcomeLog
from dbiased_jax.metrics.protocols import CONSTRAINED, PAIR_ACCURACY, Average, ProtocolRules, Shortlist
from dbiased_jax.metrics.ranking import Ranking
from dbiased_jax.metrics.recall import CUTOFFS, RecallTerms


class RankedImage(NamedTuple):
    truth: SceneGraph
    predicted: SceneGraph
    """Without its relations, which are in `rankings`."""
    object_scores: Float32[np.ndarray, " predicted"]
    rankings: dict[Shortlist, Ranking]


class Tally:
    """`is_zero_shot` takes the `class_codes` of relations. `balances` are those of the frontier."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        rules: ProtocolRules,
        task: str | None,
        is_zero_shot: Callable[[np.ndarray], np.ndarray],
        balances: tuple[float, ...],
        outcomes: bool,
    ) -> None:
        self._vocabulary, self._rules, self._is_zero_shot = vocabulary, rules, is_zero_shot
        predicates = len(vocabulary.predicates)
        self.recalls = rules.recalls | ({"A": PAIR_ACCURACY} if task in ("predcls", "sgcls") else {})
        frontier = [self.recalls[name].at(balance) for balance in balances for name in ("R", "mR")]
        self.sums = {
            one: np.zeros(
                (len(CUTOFFS) + 1, predicates if one.average is Average.OVER_PREDICATES else 1), int
            )
            for one in (*self.recalls.values(), *frontier)
        }
        self.shortlists = list(dict.fromkeys(recall.shortlist for recall in self.sums))
        """Those without a balance come first, and the others by rising balance."""
        self.image_counts = np.zeros(3, np.int64)
        """Those with relations, those without, and those of the first kind that had no candidate."""
        self.relation_counts = np.zeros(predicates, np.int64)
        self.box_counts = np.zeros(len(vocabulary.objects), np.int64)
        self.reached = np.zeros(1, np.int64)
        """The relations whose subject and object are both among the predicted objects."""
        self.precisions = {name: CandidateLog() for name in ("AP_rel", "AP_phr") if rules.has_precision}
        self.detections = None if task == "predcls" else CandidateLog()
        self.outcomes = OutcomeLog() if outcomes else None

    def add(self, images: list[RankedImage]) -> None:
        annotated, predicted = _join_boxes(images)
        truth = Triplets.join(annotated, [image.truth.relations for image in images], self._vocabulary)
        self.relation_counts += np.bincount(truth.predicates - 1, minlength=len(self.relation_counts))
        for shortlist in self.shortlists:
            rankings = [image.rankings[shortlist] for image in images]
            candidates = Triplets.join(predicted, [one.relations for one in rankings], self._vocabulary)
            self._add_recalls(shortlist, candidates, truth)
            if self.precisions and shortlist == self.recalls["R"].shortlist:
                scores = np.concatenate([ranking.scores for ranking in rankings])
                for log, is_hit in zip(
                    self.precisions.values(), true_positives(candidates, truth), strict=True
                ):
                    log.add(candidates.predicates, scores, is_hit)

        counted = [image for image in images if len(image.truth.relations)]
        unpredicted = sum(not len(image.rankings[CONSTRAINED].relations) for image in counted)
        self.image_counts += len(counted), len(images) - len(counted), unpredicted
        if self.detections and counted:
            annotated, predicted = _join_boxes(counted)
            self.box_counts += np.bincount(annotated.labels - 1, minlength=len(self.box_counts))
            scores = np.concatenate([image.object_scores for image in counted])
            matches = detection_precision.match(annotated, predicted, scores)
            self.detections.add(matches.classes, matches.scores, matches.is_hit)
            self.reached += detection_precision.both_ends_found([one.truth for one in counted], matches).sum()

    def state(self) -> dict[str, np.ndarray]:
        state = {"totals": np.concatenate([total.ravel() for total in self._totals()])}
        for name, log in self._logs().items():
            state |= {f"{name}/{column}": values for column, values in log.columns().items()}
        return state

    def merge(self, state: Mapping[str, np.ndarray]) -> None:
        totals = self._totals()
        ends = np.cumsum([total.size for total in totals[:-1]])
        for total, other in zip(totals, np.split(state["totals"], ends), strict=True):
            total += other.reshape(total.shape)
        for name, log in self._logs().items():
            prefix = f"{name}/"
            log.add(**{key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)})

    def _add_recalls(self, shortlist: Shortlist, candidates: Triplets, truth: Triplets) -> None:
        recalls = [recall for recall in self.sums if recall.shortlist == shortlist]
        ranks = {matching: matching(candidates, truth) for matching in {one.matching for one in recalls}}
        for recall in recalls:
            self.sums[recall] += self._terms(recall.average, ranks[recall.matching], truth).sums()
        for field, name in (("ranks", "mR"), (self._rules.pooled_ranks_field, "R")):
            if self.outcomes and field and self.recalls[name] in recalls:
                self.outcomes.add(**{field: np.minimum(ranks[self.recalls[name].matching], MISSED)})

    def _terms(self, average: Average, ranks: np.ndarray, truth: Triplets) -> RecallTerms:
        if average is Average.OVER_PREDICATES:
            return RecallTerms.of(ranks, truth.images, truth.predicates - 1, len(self.relation_counts))
        kept = self._is_zero_shot(truth.classes) if average is Average.OVER_ZERO_SHOT_IMAGES else slice(None)
        return RecallTerms.of(ranks[kept], truth.images[kept], pooled=average is Average.POOLED)

    def _totals(self) -> list[np.ndarray]:
        return [self.image_counts, self.relation_counts, self.box_counts, self.reached, *self.sums.values()]

    def _logs(self) -> dict[str, CandidateLog | OutcomeLog]:
        logs = {**self.precisions, "detections": self.detections, "outcomes": self.outcomes}
        return {name: log for name, log in logs.items() if log}


def _join_boxes(images: list[RankedImage]) -> tuple[JoinedBoxes, JoinedBoxes]:
    """The annotated and the predicted ones."""
    return JoinedBoxes.of([one.truth for one in images]), JoinedBoxes.of([one.predicted for one in images])
