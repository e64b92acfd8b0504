"""The objective against the paper's equations, written out here in float64."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax import DualBiasedHead, DualLogits, class_weights, dual_biased_loss, tail_mask

COUNTS = np.array([900.0, 300, 60, 8, 2])
IS_TAIL = np.array([False, False, False, True, True])
WEIGHTS = class_weights(COUNTS, "if")
PAIRS = 7


def softmax(logits):
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def case(seed):
    random = np.random.default_rng(seed)
    return DualLogits(*3 * random.normal(size=(2, PAIRS, len(COUNTS)))), random.integers(
        0, len(COUNTS), PAIRS
    )


def loss(logits, labels, **options):
    return dual_biased_loss(logits, labels, **{"class_weights": WEIGHTS, "is_tail": IS_TAIL, **options})


def gradient(term, logits, labels, **options):
    return jax.grad(lambda values: getattr(loss(values, labels, **options), term))(logits)


def divergence(teacher, student, kept):
    teacher, student = softmax(teacher[:, kept]), softmax(student[:, kept])
    return (teacher * np.log(teacher / student)).sum(axis=1)


@given(st.integers(0, 10**6))
def test_values_follow_equations_4_to_10(seed):
    logits, labels = case(seed)
    rows = np.arange(PAIRS)
    weights = len(COUNTS) * (1 / COUNTS) / (1 / COUNTS).sum()  # Eq. 5
    reweighted = -(weights[labels] * np.log(softmax(logits.reweighted)[rows, labels])).sum()  # Eq. 4
    reweighted /= weights[labels].sum()
    unweighted = -np.log(softmax(logits.unweighted)[rows, labels]).mean()  # Eq. 6
    kl = divergence(logits.unweighted, logits.reweighted, ~IS_TAIL).mean()  # Eq. 7 to 9
    expected = unweighted + reweighted + 0.5 * kl, reweighted, unweighted, kl  # Eq. 10
    np.testing.assert_allclose(WEIGHTS, weights, rtol=1e-6)
    np.testing.assert_allclose(loss(logits, labels), expected, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_gradients_follow_equations_11_and_12(seed):
    logits, labels = case(seed)
    one_hot = np.eye(len(COUNTS))[labels]
    expected = (
        WEIGHTS[labels, None] * (softmax(logits.reweighted) - one_hot) / WEIGHTS[labels].sum()
    )  # Eq. 11
    np.testing.assert_allclose(gradient("reweighted", logits, labels).reweighted, expected, atol=1e-6)

    mask = np.where(IS_TAIL, -np.inf, 0)  # Eq. 8
    pull = (softmax(logits.reweighted + mask) - softmax(logits.unweighted + mask)) / PAIRS  # Eq. 12
    found = gradient("kl", logits, labels)
    np.testing.assert_allclose(found.reweighted, pull, atol=1e-6)
    assert not found.reweighted[:, IS_TAIL].any()
    assert not found.unweighted.any()

    total = gradient("total", logits, labels)
    np.testing.assert_allclose(total.reweighted, expected + 0.5 * pull, atol=1e-6)
    np.testing.assert_allclose(total.unweighted, (softmax(logits.unweighted) - one_hot) / PAIRS, atol=1e-6)


def test_without_stop_gradient_the_teacher_moves_too():
    logits, labels = case(0)
    direction = np.random.default_rng(1).normal(size=logits.unweighted.shape)
    ahead, behind = (
        divergence(logits.unweighted + step * direction, logits.reweighted, ~IS_TAIL).mean()
        for step in (1e-6, -1e-6)
    )
    found = gradient("kl", logits, labels, stop_gradient=False).unweighted
    assert (found * direction).sum() == pytest.approx((ahead - behind) / 2e-6, rel=1e-4)


def test_ablations_and_switches():
    logits, labels = case(2)
    head, one_hot = ~IS_TAIL, np.eye(len(COUNTS))[labels]
    hard = -(one_hot[:, head] * np.log(softmax(logits.reweighted[:, head]))).sum(axis=1)
    plain = divergence(logits.unweighted, logits.reweighted, head)
    assert 0 in labels and IS_TAIL[labels].any()
    for options, expected in [
        ({"regularizer": "hard"}, hard),
        ({"regularizer": "hard_logits"}, divergence(one_hot, logits.reweighted, head)),
        ({"regularizer": "tail"}, divergence(logits.reweighted, logits.unweighted, [0, 3, 4])),
        ({"kl_background": False}, divergence(logits.unweighted, logits.reweighted, [1, 2])),
        ({"kl_background_pair_weight": 0.1}, plain * np.where(labels == 0, 0.1, 1)),
    ]:
        assert loss(logits, labels, **options).kl == pytest.approx(expected.mean(), rel=1e-5), options
    assert not gradient("kl", logits, labels, regularizer="tail").reweighted.any()


@pytest.mark.parametrize("regularizer", ["head", "hard", "hard_logits", "tail"])
@pytest.mark.parametrize(
    "options",
    [
        {"is_tail": np.zeros(5, bool)},
        {"is_tail": np.arange(5) > 0},
        {"is_tail": np.ones(5, bool), "kl_background": False},
        {"class_weights": class_weights([900, 300, 0, 0, 0], "ief")},
        {"mask": np.zeros(PAIRS, bool)},
    ],
    ids=["no tail", "only tail", "nothing kept", "never seen", "no pairs"],
)
def test_loss_and_gradient_stay_finite(regularizer, options):
    logits, labels = case(0)
    logits, options = (
        jax.tree.map(lambda values: 1e3 * values, logits),
        {**options, "regularizer": regularizer},
    )
    assert np.isfinite(loss(logits, labels, **options)).all()
    assert np.isfinite(gradient("total", logits, labels, stop_gradient=False, **options)).all()


def test_padding_and_empty_batches_add_nothing():
    logits, labels = case(3)
    padded = loss(logits, labels, mask=np.arange(PAIRS) < 4)
    np.testing.assert_allclose(padded, loss(jax.tree.map(lambda v: v[:4], logits), labels[:4]), rtol=1e-6)
    assert not any(loss(jax.tree.map(lambda v: v[:0], logits), labels[:0]))


def test_weightings():
    np.testing.assert_allclose(
        class_weights([100, 4, 0], "isf"), np.array([0.1, 0.5, 1]) * 3 / 1.6, rtol=1e-6
    )
    np.testing.assert_allclose(
        class_weights([1e9, 2, 1], "ief", 0.5), np.array([3, 4, 6]) * 3 / 13, rtol=1e-6
    )
    assert class_weights([100, 4, 0], "none").tolist() == [1, 1, 1]
    # 25,000 samples give the beta that is usual for a set of that size.
    counts = [1e6, 24_000, 1000]
    np.testing.assert_allclose(class_weights(counts, "ief"), class_weights(counts, "ief", 0.999), rtol=1e-6)


def test_the_head_and_loss_drop_into_another_model():
    class Theirs(nn.Module):
        @nn.compact
        def __call__(self, features):
            return DualBiasedHead(classes=3)(nn.relu(nn.Dense(8)(features)))

    random = np.random.default_rng(0)
    labels = random.choice(3, 2000, p=(0.8, 0.17, 0.03))
    features = np.eye(3)[labels] + 0.6 * random.normal(size=(2000, 3))
    counts, model, optimizer = np.bincount(labels).astype(float), Theirs(), optax.adam(0.05)
    options = {"class_weights": class_weights(counts, "if"), "is_tail": tail_mask(counts, 100)}

    def step(carry, _):
        params, state = carry
        grads = jax.grad(lambda p: dual_biased_loss(model.apply(p, features), labels, **options).total)(
            params
        )
        updates, state = optimizer.update(grads, state)
        return (optax.apply_updates(params, updates), state), None

    params = model.init(jax.random.key(0), features)
    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), length=200)
    reweighted, unweighted = (
        (logits.argmax(axis=1)[labels == 2] == 2).mean() for logits in model.apply(params, features)
    )
    assert reweighted > unweighted + 0.3


def test_weights_that_lack_the_background_are_refused():
    logits, unchecked = DualLogits(np.zeros((2, 4)), np.zeros((2, 4))), dual_biased_loss.__wrapped__
    with pytest.raises(ValueError, match="need 4 entries"):
        unchecked(logits, np.array([1, 3]), class_weights=np.ones(3), is_tail=np.zeros(4, bool))
