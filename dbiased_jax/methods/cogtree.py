"""The CogTree baseline (Yu et al., IJCAI 2021): a predicate hierarchy and a loss along it."""

import dataclasses
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from dbiased_jax.core.batch import Pairs
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.field_types import Detail, Source
from dbiased_jax.core.reductions import divide, total
from dbiased_jax.methods.base import METHODS, EarlierRun, Method, Stage, Terms
from dbiased_jax.models.scene_graph_model import Relations

Tree = Any
"""A list is an internal node and holds its children. Anything else is a leaf: a predicate's id or name."""


def build_tree(confusion: Real[np.ndarray, "classes classes"]) -> Tree:
    """Groups predicates under the concept that a biased model most often mistakes them for.

    `confusion[truth, predicted]` counts annotated pairs; the background row and column are ignored.
    """
    predicates = range(1, len(confusion))
    popularity = confusion[1:].sum(axis=0)

    def favourite(predicate: int, choices: Sequence[int]) -> int:
        return max(choices, key=lambda choice: (confusion[predicate, choice], popularity[choice]))

    concepts = sorted({concept for p in predicates if (concept := favourite(p, predicates)) != p})
    if not concepts:
        return list(predicates)
    members: dict[int, list[int]] = {concept: [] for concept in concepts}
    for predicate in predicates:
        if predicate not in members:
            members[favourite(predicate, concepts)].append(predicate)
    # A concept is left alone where its only followers are concepts themselves.
    return [
        [concept, group if len(group) > 1 else group[0]] if group else concept
        for concept, group in members.items()
    ]


def _height(tree: Tree) -> int:
    return 1 + max(map(_height, tree)) if isinstance(tree, list) else 1


def _internal_nodes(tree: Tree) -> list[Tree]:
    if not isinstance(tree, list):
        return []
    return [tree, *(node for child in tree for node in _internal_nodes(child))]


@dataclasses.dataclass(frozen=True, eq=False)
class TreeLoss:
    """The tree-based class-balanced loss, in the form that CogTree's authors released.

    A branch is one child of one internal node. Each node is a small weighted classification among its
    branches, whose logits and weights are the means over their leaves.
    """

    under: Float[np.ndarray, "classes branches"]
    branch_nodes: Int[np.ndarray, " branches"]
    branch_weights: Float[np.ndarray, " branches"]
    node_factors: Float[np.ndarray, " nodes"]
    node_groups: Float[np.ndarray, "nodes groups"]
    """One-hot: nodes with as many children are averaged together."""

    @classmethod
    def create(cls, tree: Tree, class_weights: Float[np.ndarray, " classes"]) -> "TreeLoss":
        nodes = _internal_nodes(tree)
        branches = [(index, child) for index, node in enumerate(nodes) for child in node]
        under = np.zeros((len(class_weights), len(branches)), np.float32)
        for column, (_, child) in enumerate(branches):
            under[jax.tree.leaves(child), column] = 1
        widths = [len(node) for node in nodes]
        return cls(
            under=under,
            branch_nodes=np.array([index for index, _ in branches]),
            branch_weights=class_weights @ under / under.sum(axis=0),
            node_factors=np.array([1 + _height(node) / 10 for node in nodes], np.float32),
            node_groups=np.equal.outer(widths, list(Counter(widths))).astype(np.float32),
        )

    def __call__(
        self,
        logits: Float[Array, "pairs classes"],
        labels: Int[Array, " pairs"],
        mask: Bool[Array, " pairs"],
    ) -> Float[Array, ""]:
        nodes = len(self.node_factors)

        def per_node(values: Float[Array, "branches ..."]) -> Float[Array, "nodes ..."]:
            return jax.ops.segment_sum(values, self.branch_nodes, nodes, indices_are_sorted=True)

        branch_logits = (logits @ (self.under / self.under.sum(axis=0))).T
        peaks = jax.ops.segment_max(jax.lax.stop_gradient(branch_logits), self.branch_nodes, nodes)
        shifted = branch_logits - peaks[self.branch_nodes]
        surprise = jnp.log(per_node(jnp.exp(shifted)))[self.branch_nodes] - shifted

        # Background lies under no branch, so such pairs drop out here.
        taken = (jnp.asarray(self.under)[labels] * mask[:, None]).T
        branch_pairs = total(taken.sum(axis=1))
        node_pairs = per_node(branch_pairs)
        node_losses = divide(
            per_node((taken * surprise).sum(axis=1) * self.branch_weights),
            per_node(branch_pairs * self.branch_weights),
        )
        group_losses = divide(
            (self.node_factors * node_losses) @ self.node_groups, (node_pairs > 0) @ self.node_groups
        )
        foreground_pairs = node_pairs[0]
        return divide((node_pairs @ self.node_groups) @ group_losses, foreground_pairs * nodes / 2)


@METHODS.register("cogtree")
class CogTree(Method):
    cogtree_run: Source = ""
    """A trained unweighted run, from whose mistakes the hierarchy is built."""
    cogtree: Detail[str] = ""
    """Or that hierarchy, as JSON lists of predicate names."""

    takes_any_names = False
    promises = {"evaluate.decoding": None, "evaluate.balance": None}
    suggests = {"loss.weighting": "ief"}
    step_arguments = ()
    has_posterior = False

    @classmethod
    def earlier_run(cls, loss: Any) -> EarlierRun | None:
        return None if loss.cogtree or loss.cogtree_run else EarlierRun("cogtree_run", "plain")

    def before_training(self, stage: Stage) -> Self:
        if self.cogtree_run:
            tree = jax.tree.map(lambda id_: self.predicates[id_ - 1], build_tree(self._confusion(stage)))
            return dataclasses.replace(self, cogtree=json.dumps(tree, ensure_ascii=False))
        try:
            tree = json.loads(self.cogtree)
        except json.JSONDecodeError as error:
            raise InputError(f"config.loss.cogtree is not JSON: {error}.") from None
        found, wanted = Counter(jax.tree.leaves(tree)), Counter(self.predicates)
        if not isinstance(tree, list) or found != wanted or not all(_internal_nodes(tree)):
            raise InputError(
                "config.loss.cogtree must be nested lists, none empty, that name each predicate once. "
                f"Missing: {list(wanted - found)}. Unknown or repeated: {list(found - wanted)}."
            )
        return self

    def loss(self, relations: Relations, pairs: Pairs) -> Terms:
        tree = jax.tree.map(lambda name: self.predicates.index(name) + 1, json.loads(self.cogtree))
        along_tree = TreeLoss.create(tree, self.class_weights)
        terms = super().loss(relations, pairs)
        return terms | {"tree": along_tree(relations.logits.reweighted, pairs.labels, pairs.mask)}

    def _confusion(self, stage: Stage) -> Float[np.ndarray, "classes classes"]:
        """What the earlier run predicts for the annotated pairs of the training split."""
        confusion = np.zeros((len(self.predicates) + 1,) * 2)
        for truth, scores in stage.predictions("train", self.cogtree_run):
            if not np.array_equal(scores.boxes, truth.boxes):
                raise InputError(f"{self.cogtree_run} is an SGDet run. A hierarchy needs a PredCls run.")
            subjects, objects, predicates = truth.relations.T
            predicted = np.zeros((len(scores.labels),) * 2, int)
            predicted[tuple(scores.pairs.T)] = scores.probabilities[:, 1:].argmax(axis=1) + 1
            np.add.at(confusion, (predicates, predicted[subjects, objects]), 1)
        return stage.total(confusion)
