"""Random inputs at the paper's sizes. They need no files and no TensorFlow."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from dbiased_jax.batching.batch_plan import Plan
from dbiased_jax.batching.model_inputs import Inputs
from dbiased_jax.batching.packing import pack
from dbiased_jax.batching.pair_sampling import Sampler
from dbiased_jax.core.batch import Batch
from dbiased_jax.core.features import FeatureOrigin, ImageFeatures
from dbiased_jax.core.graphs import GraphSet, SceneGraph, Vocabulary, ordered_pairs
from dbiased_jax.datasets.records import Example
from dbiased_jax.datasets.statistics import Statistics
from dbiased_jax.formats import graph_lines
from dbiased_jax.runs.run import Run

STEP_BOXES = (29, 14, 8, 3, 7, 12, 9, 6, 14, 18)
DETECTIONS = 80
FEATURES = 4096
SIZE = (800, 600)
MAP_SHAPE = (19, 25, 256)


def vocabulary_for(config: ConfigDict, objects: int = 150, predicates: int = 50) -> Vocabulary:
    """Made-up names, apart from the predicates that the config names."""
    named = [name for name, _ in config.loss.counts] or list(config.loss.tail)
    others = [f"predicate {number}" for number in range(len(named), predicates)]
    return Vocabulary(tuple(f"class {number}" for number in range(objects)), (*named, *others))


def random_boxes(count: int, random: np.random.Generator) -> np.ndarray:
    corner = random.uniform(0, 0.6, (count, 2)) * SIZE
    return np.hstack([corner, corner + random.uniform(0.05, 0.39, (count, 2)) * SIZE]).astype(np.float32)


def random_graph(
    count: int, vocabulary: Vocabulary, random: np.random.Generator, name: str = "image"
) -> SceneGraph:
    """About one relation for two boxes, as in VG150, with long-tailed predicates."""
    pairs = random.permutation(ordered_pairs(count))[: -(-count // 2)]
    shares = 1 / np.arange(1, len(vocabulary.predicates) + 1) ** 1.5
    predicates = random.choice(len(shares), len(pairs), p=shares / shares.sum()) + 1
    labels = random.integers(1, len(vocabulary.objects) + 1, count, np.int32)
    relations = np.column_stack([pairs, predicates]).astype(np.int32)
    return SceneGraph(name, random_boxes(count, random), labels, relations, SIZE)


def noise(random: np.random.Generator, *shape: int) -> np.ndarray:
    """Like the output of a ReLU. Large arrays repeat a block, which is much quicker to make."""
    block = np.maximum(random.standard_normal(min(int(np.prod(shape)), 100_003), np.float32), 0)
    return np.resize(block.astype(np.float16), shape)


def random_example(
    count: int, vocabulary: Vocabulary, random: np.random.Generator, task: str, union_given: bool
) -> Example:
    """With `union_given` it has a vector for each pair, and otherwise a map to pool them from."""
    graph, classes = random_graph(count, vocabulary, random), len(vocabulary.objects) + 1
    prefix, pair_prefix = ("detection_",) * 2 if task == "sgdet" else ("box_", "")
    arrays = {
        f"{prefix}features": noise(random, count, FEATURES),
        f"{prefix}logits": 3 * noise(random, count, classes),
    }
    if task == "sgdet":
        arrays["detection_boxes"] = graph.boxes
        shifts = random.uniform(0, 4, (count, classes, 1)).astype(np.float32)
        arrays["detection_class_boxes"] = graph.boxes[:, None] + shifts
    if union_given:
        arrays[f"{pair_prefix}pair_features"] = noise(random, count * (count - 1), FEATURES)
    else:
        arrays["feature_map"] = noise(random, *MAP_SHAPE)
    return Example(graph, ImageFeatures(**arrays))


def run_for(config: ConfigDict, vocabulary: Vocabulary, example: Example) -> Run:
    """Every pair of up to 151 classes has a relation, so the frequency table is the reference's size."""
    ids = np.arange(min(151, len(vocabulary.objects) + 1))
    triplets = np.stack(np.meshgrid(ids, ids, [1], indexing="ij"), axis=-1).reshape(-1, 3)
    counts = 1e6 / np.arange(1, len(vocabulary.predicates) + 2) ** 2.5
    statistics = Statistics(counts, triplets, *np.ones((2, len(triplets)), np.int64))
    row_shapes, limit = example.features.row_shapes(), config.data.max_detections
    inputs = Inputs.choose(config.task, row_shapes, FeatureOrigin(), vocabulary, max_detections=limit)
    return Run(config, vocabulary, statistics, inputs, data_fingerprint="")


def training_batch(run: Run, examples: Sequence[Example], devices: int = 1) -> Batch:
    """Sampled, dealt and padded as training would, were these images the whole set."""
    sampler = Sampler(run.inputs, run.config.data.pairs_per_image, run.config.data.foreground_per_image)
    samples = [sampler.draw(example, np.random.default_rng(0)) for example in examples]
    plan = Plan(
        repeats=np.ones(len(samples), int),
        objects=np.array([len(sample.boxes) for sample in samples]),
        pairs=np.array([len(sample.pairs) for sample in samples]),
        map_size=MAP_SHAPE[:2],
        batch_size=len(samples),
        devices=devices,
        shapes=1,
        seed=0,
    )
    [images] = plan.images(0, 1)
    shares = [[samples[image] for image in share if image >= 0] for share in images]
    return pack(shares, plan.shape(images), run.inputs, train=True)


def vg_box_counts(images: int, random: np.random.Generator) -> list[int]:
    """Skewed like VG150's: a mean near 11.5, and at most 62."""
    return np.clip(np.rint(random.gamma(3.2, 3.6, images)), 2, 62).astype(int).tolist()


def random_set(images: dict[str, int], vocabulary: Vocabulary) -> GraphSet:
    """`images` gives each split's size."""
    random = np.random.default_rng(0)
    graphs = [
        dataclasses.replace(random_graph(count, vocabulary, random, f"{split}-{number}"), split=split)
        for split, size in images.items()
        for number, count in enumerate(vg_box_counts(size, random))
    ]
    return GraphSet(vocabulary, graphs)


@dataclasses.dataclass
class RandomFeatures:
    """A source of features for `writer.write`."""

    make: Callable[[SceneGraph], ImageFeatures]
    origin: FeatureOrigin = dataclasses.field(default_factory=FeatureOrigin)

    def features(self, graphs: Sequence[SceneGraph]) -> Iterator[ImageFeatures]:
        return map(self.make, graphs)

    def where(self, graph: SceneGraph) -> str:
        return graph.id

    def stamp(self, graph: SceneGraph) -> bytes:
        return b""


def write_lines(graph_set: GraphSet, path: Path) -> Path:
    with path.open("w", encoding="utf-8") as file:
        graph_lines.write(graph_set.graphs, graph_set.vocabulary, file)
    return path
