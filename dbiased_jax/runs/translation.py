"""Expresses the predicates that a user asks for through those that a model was trained on."""

import collections
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.formats import names
from dbiased_jax.models.text_names import centred
from dbiased_jax.runs.lexicon import Lexicon, Vectors

_RIVAL_SHARE = 0.002
"""A predicate with this share of the relations takes part in the softmax, whether asked for or not."""
_NEW_SHARE = 0.002
"""The least share of the relations that an untrained predicate is taken to have."""
_NEVER = 60
_TELLING_LENGTH = 10
"""Fewer predicates than this do not tell which dialect a user speaks."""
_LEAST_SAY, _DISTANT_SHARE = 0.04, 0.25
# These two were chosen by hiding trained predicates on validation images.
_RIDGE, _FEW_SAMPLES = 0.3, 20


class Translation(NamedTuple):
    weights: Float[np.ndarray, "features+1 outputs"]
    """For the background, the predicates asked for, and then their rivals."""
    counts: Float[np.ndarray, " predicates+1"]
    """How often training would have met each, had it used these names."""
    nearest: dict[str, tuple[str, float]]
    """For each untrained predicate, the trained one that is most like it, and their likeness up to 1."""


def dialect_shares(
    lexicon: Lexicon, vocabulary: Vocabulary, is_whole: bool = False
) -> Float[np.ndarray, " dialects"]:
    """Those who choose like names also tend to use them alike, so the closest dialects have most say.

    `is_whole` says that the predicates are all that a set has, and not a user's pick among many.
    """
    rows, predicates = lexicon.class_rows(vocabulary.objects), np.array(lexicon.predicates, object)
    known_classes = ((lexicon.mentions[:, rows] > 0) & (rows >= 0)).sum(axis=1)
    lists = [set(predicates[lexicon.dialects == number][1:]) for number in range(len(known_classes))]
    is_same = (known_classes == len(rows)) & [each == set(vocabulary.predicates) for each in lists]
    if is_same.any():
        return np.eye(len(lists))[is_same.argmax()]
    usage = collections.Counter[str]()
    for name, count in zip(lexicon.predicates, lexicon.counts, strict=True):
        usage[names.stem(name)] += count

    def weight(stems: set[str]) -> float:
        return 1 + sum(usage[stem] ** 0.5 for stem in sorted(stems))

    asked, *own = (set(map(names.stem, each)) for each in (vocabulary.predicates, *lists))
    coverage = np.ones(len(own))
    if not is_whole and len(asked) < _TELLING_LENGTH:
        # The commonest predicates then decide, among the dialects that have those asked for.
        coverage = np.array([weight(each & asked) / weight(asked) for each in own])
        common = [stem for stem, _ in usage.most_common() if stem and stem not in asked]
        asked.update(common[: _TELLING_LENGTH - len(asked)])
    # A short list is no closer to a dialect for that one's being short too.
    longest = max(map(weight, own))
    overlaps = np.array([weight(each & asked) / max(weight(each | asked), longest) for each in own])
    say = (coverage * overlaps * (known_classes + 1)) ** 3
    return say / say.sum()


def translate(
    lexicon: Lexicon,
    vocabulary: Vocabulary,
    encode: Callable[[list[str]], Vectors],
    counts: Float[np.ndarray, " predicates+1"] | None = None,
) -> Translation:
    """A logit is the log of a predicate's share of all relations, plus the evidence of the pair.

    The evidence is averaged over the dialects that have the predicate. `counts` are those of a set that
    uses this vocabulary. Its annotators chose among these names alone, so then there are no rivals.
    """
    asked, is_predicate = vocabulary.predicates, np.array(list(map(bool, lexicon.predicates)))
    say = dialect_shares(lexicon, vocabulary, is_whole=counts is not None)
    totals = np.bincount(lexicon.dialects, lexicon.counts * is_predicate)
    shares = np.maximum(lexicon.counts, 1) / totals[lexicon.dialects]
    evidence = lexicon.weights.astype(np.float64)
    evidence[-1] -= np.log(shares) * is_predicate

    def pooled(members: Bool[np.ndarray, "_groups columns"]) -> tuple[np.ndarray, np.ndarray]:
        """The evidence for each group of columns, and the group's share of the relations."""
        votes = members * (say[lexicon.dialects] + 1e-12) * np.maximum(lexicon.counts, 1) ** 0.5
        mix = votes / votes.sum(axis=1, keepdims=True).clip(1e-30)
        return evidence @ mix.T, members @ (say[lexicon.dialects] * shares)

    stems = np.array([name and names.stem(name) for name in lexicon.predicates])
    known = np.unique(stems[is_predicate & (lexicon.counts > 0)])
    of_known = known[:, None] == stems
    of_asked = _own_columns(asked, lexicon, stems) & ((lexicon.counts > 0) | (say[lexicon.dialects] == 1))
    (known_evidence, known_shares), (own_evidence, own_shares) = pooled(of_known), pooled(of_asked)
    unclaimed = known_shares * ~(of_known & of_asked.any(axis=0)).any(axis=1)

    # A second form, as "wears" is beside "wearing", has the same evidence and is taken to be rarer.
    is_form = np.array(list(map(names.stem, asked)))[:, None] == known
    is_second, nearest = is_form.any(axis=1) & ~of_asked.any(axis=1), {}
    own_evidence[:, is_second] = known_evidence @ is_form[is_second].T
    if len(new := np.flatnonzero(~of_asked.any(axis=1) & ~is_second)):
        texts, first_columns = [asked[row] for row in new], of_known.argmax(axis=1)
        vectors = np.vstack([lexicon.predicate_vectors[first_columns], encode(texts)])
        phrases = [*known, *map(names.stem, texts)]
        among_known, to_known = np.split(_likeness(phrases, vectors, len(known)), [len(known)])
        mix = _regression(among_known, to_known, of_known @ lexicon.counts)
        taken = mix.clip(0) / mix.clip(0).sum(axis=0).clip(1) * unclaimed
        own_evidence[:, new], own_shares[new] = known_evidence @ mix.T, taken.sum(axis=1).clip(_NEW_SHARE)
        if counts is None:  # Its words would give a passive predicate the direction of the active one.
            own_evidence[-1, new] -= _NEVER * np.array(list(map(names.is_passive, texts)))
        unclaimed = unclaimed - taken.sum(axis=0)
        for text, row in zip(texts, to_known, strict=True):
            nearest[text] = lexicon.predicates[first_columns[row.argmax()]], float(row.max())

    # A predicate that is asked for must not vanish because only distant dialects have it.
    is_distant = (of_asked @ say[lexicon.dialects] < _LEAST_SAY) & of_asked.any(axis=1)
    own_shares[is_distant] = _DISTANT_SHARE * (of_asked * shares).max(axis=1)[is_distant]
    own_shares = own_shares.clip(1 / (say @ totals))
    estimated = np.append(say @ lexicon.counts[~is_predicate], own_shares * (say @ totals))
    is_rival = (unclaimed >= _RIVAL_SHARE) & (counts is None)
    if counts is not None:
        own_shares = np.maximum(counts[1:], 1) / counts[1:].sum()
    weights = np.column_stack([evidence[:, ~is_predicate] @ say, own_evidence, known_evidence[:, is_rival]])
    weights[-1, 1:] += np.log(np.append(own_shares, unclaimed[is_rival]))
    # Sets differ tenfold in how many pairs they relate. A mix follows the first, as its detector does.
    sparsity = np.log(shares[~is_predicate])
    if counts is not None:
        weights[-1, 0] += np.log(max(counts[0], 1) / counts[1:].sum()) - say @ sparsity
    elif say.max() < 1:
        weights[-1, 0] += sparsity[0] - say @ sparsity
    return Translation(weights.astype(np.float32), estimated if counts is None else counts, nearest)


def _own_columns(
    asked: Sequence[str], lexicon: Lexicon, stems: np.ndarray
) -> Bool[np.ndarray, "asked columns"]:
    """A column goes to its own name, or else to that form of it which training has met most."""
    is_exact = np.array(asked)[:, None] == np.array(lexicon.predicates)
    is_form = np.array(list(map(names.stem, asked)))[:, None] == stems
    claims = np.where(is_exact, np.inf, 1 + (is_exact @ lexicon.counts)[:, None])
    winners = np.where(is_form, claims, 0).argmax(axis=0)
    return is_form & (np.arange(len(asked))[:, None] == winners)


def _likeness(stems: Sequence[str], vectors: Vectors, known: int) -> Float[np.ndarray, "stems known"]:
    """Of each to the first `known`, by text vectors and shared words. Vectors alone blur prepositions."""
    words = sorted({word for stem in stems[:known] for word in stem.split()})
    bags = np.array([np.isin(words, stem.split()) for stem in stems], float)
    rarity = np.log((known + 1) / bags[:known].sum(axis=0))
    strangers = np.array([len(set(stem.split())) for stem in stems]) - bags.sum(axis=1)
    bags *= rarity
    bags /= np.sqrt((bags**2).sum(axis=1) + strangers * rarity.max() ** 2)[:, None]
    directions = centred(vectors, vectors[:known])
    return (directions @ directions[:known].T + bags @ bags[:known].T) / 2


def _regression(
    among_known: Float[np.ndarray, "known known"],
    to_known: Float[np.ndarray, "new known"],
    samples: Float[np.ndarray, " known"],
) -> Float[np.ndarray, "new known"]:
    """Kernel ridge regression, so that "sit behind" can be "sit on" less "on" plus "behind"."""
    mix = np.linalg.solve(among_known + np.diag(_RIDGE * (1 + _FEW_SAMPLES / samples)), to_known.T).T
    # Regression shrinks toward the mean predicate, which would never be the best guess for any pair.
    mix /= np.sqrt(((mix @ among_known) * mix).sum(axis=1, keepdims=True)).clip(0.5)
    return mix + (1 - mix.sum(axis=1, keepdims=True)) / len(samples)
