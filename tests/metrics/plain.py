"""The metrics as their definitions read, in loops, and random scenes on which to compare."""

from collections import Counter
from statistics import mean

import numpy as np

from dbiased_jax.core.graphs import ordered_pairs
from dbiased_jax.metrics.ranking import PairScores
from tests.metrics.golden import graph, numbered_vocabulary

CLASSES, PREDICATES = 3, 5
VOCABULARY = numbered_vocabulary(CLASSES, PREDICATES)


def random_boxes(random, count):
    """On a coarse grid, so that equal boxes and overlaps of exactly one half are common."""
    corners = random.integers(0, 2, (count, 2)) * 10
    return np.hstack([corners, corners + random.integers(1, 4, (count, 2)) * 10 - 1])


def random_image(random, given_boxes):
    count = random.integers(1, 15)
    boxes, labels = random_boxes(random, count), random.integers(1, CLASSES + 1, count)
    rows = random.integers(0, 30) * (random.random() > 0.15)
    # The last predicate never occurs.
    relations = np.column_stack([random.integers(0, count, (rows, 2)), random.integers(1, PREDICATES, rows)])
    truth = graph(boxes, labels, relations)
    if not given_boxes:
        count = random.integers(0, 20)
        boxes = random_boxes(random, count)
        labels = random.integers(1, CLASSES + 1, count)
    pairs = random.permutation(ordered_pairs(count))
    probabilities = random.dirichlet(np.full(PREDICATES + 1, 0.5), len(pairs))
    return truth, PairScores(boxes, labels, random.random(count) ** 3, pairs, probabilities)


def as_graph(prediction, image_id="image"):
    """Every candidate as a listed relation."""
    predicates = prediction.probabilities.shape[1] - 1
    rows = np.column_stack(
        [
            prediction.pairs.repeat(predicates, axis=0),
            np.tile(np.arange(predicates) + 1, len(prediction.pairs)),
        ]
    )
    return graph(
        prediction.boxes,
        prediction.labels,
        rows,
        image_id,
        object_scores=prediction.object_scores,
        relation_scores=prediction.probabilities[:, 1:].ravel(),
    )


def iou(a, b):
    def area(x1, y1, x2, y2):
        return max(x2 - x1 + 1, 0) * max(y2 - y1 + 1, 0)

    a, b = list(map(float, a)), list(map(float, b))
    shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
    return shared / (area(*a) + area(*b) - shared)


def candidates(truth, prediction, per_pair):
    """(score, subject, object, predicate), best first. Equal boxes of one label are one object."""
    found = []
    for (s, o), row in zip(prediction.pairs.tolist(), prediction.probabilities, strict=True):
        weight = prediction.object_scores[s] * prediction.object_scores[o]
        found += [(weight * row[p], s, o, p) for p in range(1, len(row))]
    objects = identities(truth, prediction)
    kept, uses = [], Counter()
    for candidate in sorted(found, key=lambda candidate: -candidate[0]):
        pair = objects[candidate[1]], objects[candidate[2]]
        uses[pair] += 1
        if per_pair is None or uses[pair] <= per_pair:
            kept.append(candidate)
    return kept


def identities(truth, prediction):
    if prediction.boxes.tolist() == truth.boxes.tolist():
        return range(len(truth.boxes))
    return [(label, *box) for label, box in zip(prediction.labels, prediction.boxes.tolist(), strict=True)]


def overlap(truth, relation, prediction, candidate, phrase=False):
    """None unless the three labels agree."""
    (i, j, predicate), (_, s, o, p) = relation, candidate
    if p != predicate or (truth.labels[i], truth.labels[j]) != (prediction.labels[s], prediction.labels[o]):
        return None
    if phrase:
        both = truth.boxes[[i, j]], prediction.boxes[[s, o]]
        return iou(*([*ends[:, :2].min(axis=0), *ends[:, 2:].max(axis=0)] for ends in both))
    return min(iou(truth.boxes[i], prediction.boxes[s]), iou(truth.boxes[j], prediction.boxes[o]))


def hits(images, rank, k):
    """For each image, (class triplet, whether it is recalled) for each relation."""
    found = []
    for truth, prediction in images:
        best = rank(truth, prediction)[:k]
        found.append(
            [
                (
                    (truth.labels[row[0]], truth.labels[row[1]], row[2]),
                    any((overlap(truth, row, prediction, candidate) or 0) >= 0.5 for candidate in best),
                )
                for row in truth.relations.tolist()
            ]
        )
    return found


def one_to_one_recall(images, k, phrase):
    recalled = annotated = 0
    for truth, prediction in images:
        free = truth.relations.tolist()
        annotated += len(free)
        for candidate in candidates(truth, prediction, 1)[:k]:
            overlaps = [overlap(truth, row, prediction, candidate, phrase) or 0 for row in free]
            if max(overlaps, default=0) >= 0.5:
                del free[overlaps.index(max(overlaps))]
                recalled += 1
    return 100 * recalled / annotated


def image_mean(found, wanted=lambda triplet: True):
    per_image = [[hit for triplet, hit in image if wanted(triplet)] for image in found]
    return 100 * mean([mean(image) for image in per_image if image] or [0])


def pooled(found):
    return 100 * mean(hit for image in found for _, hit in image)


def predicate_recalls(found):
    return [image_mean(found, lambda triplet, p=p: triplet[2] == p) for p in range(1, PREDICATES + 1)]


def top_two(truth, prediction):
    return [candidate for candidate in candidates(truth, prediction, 2)[:100] if candidate[0] > 1e-5]


def on_annotated_pairs(truth, prediction):
    pairs = {(s, o) for s, o, _ in truth.relations.tolist()}
    return [candidate for candidate in candidates(truth, prediction, 1) if candidate[1:3] in pairs]


def curve(outcomes, annotated):
    """(recall, precision) after each candidate."""
    return [(count / annotated, count / rank) for rank, count in enumerate(np.cumsum(outcomes), start=1)]


def best_precision(points, recall):
    return max((precision for reached, precision in points if reached >= recall), default=0)


def relation_ap(images, predicate, phrase):
    annotated = sum(int((truth.relations[:, 2] == predicate).sum()) for truth, _ in images)
    pool = [(c, i) for i, image in enumerate(images) for c in top_two(*image) if c[3] == predicate]
    claimed, outcomes = set(), []
    for candidate, index in sorted(pool, key=lambda entry: -entry[0][0]):
        truth, prediction = images[index]
        overlaps = [
            overlap(truth, row, prediction, candidate, phrase) or 0 for row in truth.relations.tolist()
        ]
        choice = (index, int(np.argmax([*overlaps, 0])))
        outcomes.append(max(overlaps, default=0) > 0.5 and choice not in claimed)
        if outcomes[-1]:
            claimed.add(choice)
    points = curve(outcomes, annotated or 1)
    return 100 * sum(best_precision(points, step / annotated) / annotated for step in range(1, annotated + 1))


def detection_map(images, listed=False):
    """In a `listed` prediction, an object counts once however often it is listed."""
    images = [image for image in images if len(image[0].relations)]
    precisions = []
    for label in {label for truth, _ in images for label in truth.labels.tolist()}:
        pool, annotated = [], 0
        for truth, prediction in images:
            free = truth.boxes[truth.labels == label].tolist()
            annotated += len(free)
            own = np.flatnonzero(prediction.labels == label)
            own = sorted(own, key=lambda i, scores=prediction.object_scores: -scores[i])
            if listed:
                objects = identities(truth, prediction)
                own = [i for n, i in enumerate(own) if objects[i] not in [objects[j] for j in own[:n]]]
            for index in own[:100]:
                best, place = max(
                    ((iou(prediction.boxes[index], b), i) for i, b in enumerate(free)), default=(0, 0)
                )
                if best >= 0.5:
                    del free[place]
                pool.append((prediction.object_scores[index], best >= 0.5))
        points = curve([hit for _, hit in sorted(pool, key=lambda entry: -entry[0])], annotated)
        precisions.append(mean(best_precision(points, recall) for recall in np.linspace(0, 1, 101)))
    return 100 * mean(map(float, precisions))
