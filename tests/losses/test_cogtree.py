from collections import defaultdict

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.tree import leaves

from dbiased_jax.methods.cogtree import TreeLoss, build_tree


def slow_tree_loss(tree, weights, logits, labels):
    def under(node):
        return [leaf for child in node for leaf in under(child)] if isinstance(node, list) else [node]

    def height(node):
        return 1 + max(height(child) for child in node) if isinstance(node, list) else 1

    nodes, waiting = [], [tree]
    while waiting:
        nodes.append(waiting.pop())
        waiting += [child for child in nodes[-1] if isinstance(child, list)]
    groups = defaultdict(list)
    for node in nodes:
        losses, pair_weights = [], []
        for row, label in zip(logits, labels, strict=True):
            for position, child in enumerate(node):
                if label in under(child):
                    choices = np.array([row[under(other)].mean() for other in node])
                    losses.append(np.log(np.exp(choices).sum()) - choices[position])
                    pair_weights.append(weights[under(child)].mean())
        if losses:
            groups[len(node)].append(
                (len(losses), (1 + height(node) / 10) * np.average(losses, weights=pair_weights))
            )
    scale = np.count_nonzero(labels) * len(nodes) / 2
    return sum(sum(n for n, _ in group) / scale * np.mean([v for _, v in group]) for group in groups.values())


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_the_loss_equals_a_plain_walk_of_the_tree(seed):
    random = np.random.default_rng(seed)
    tree = build_tree(random.random((12, 12)) * random.random(12) ** 3)
    weights, logits = random.uniform(0.1, 3, 12), 3 * random.normal(size=(16, 12))
    labels, mask = random.integers(0, 12, 16), np.arange(16) < 11
    found = jax.jit(TreeLoss.create(tree, weights).__call__)(logits, labels, mask)
    assert found == pytest.approx(slow_tree_loss(tree, weights, logits[mask], labels[mask]), rel=1e-5)


def test_a_batch_without_relations_has_no_loss_or_gradient():
    loss = TreeLoss.create([[1, [2, 3]], [4, 5]], np.ones(6))
    value, gradient = jax.value_and_grad(loss)(np.full((3, 6), 1e3), np.zeros(3, int), np.ones(3, bool))
    assert value == 0
    assert not gradient.any()


def test_worked_example_of_a_hierarchy():
    confusion = np.zeros((8, 8))
    confusion[[1, 2, 3], 1] = 50, 9, 8  # 2 and 3 are mistaken for 1,
    confusion[[4, 5], 4] = 30, 5  # and 5 for 4.
    confusion[6, [6, 4, 1]] = 9, 3, 1  # 6 is a concept without members; 7 never occurs.
    assert build_tree(confusion) == [[1, [2, 3, 7]], [4, [5, 6]]]
    assert build_tree(np.eye(4)) == [1, 2, 3]


@given(st.integers(0, 10**6), st.integers(1, 15))
def test_every_predicate_is_a_leaf_once(seed, predicates):
    confusion = np.random.default_rng(seed).poisson(0.7, (predicates + 1,) * 2)
    assert sorted(leaves(build_tree(confusion))) == list(range(1, predicates + 1))
