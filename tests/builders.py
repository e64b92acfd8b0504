"""Small inputs that several test modules need."""

import json

import jax
import numpy as np

from dbiased_jax.batching import pipeline
from dbiased_jax.batching.model_inputs import Inputs
from dbiased_jax.batching.packing import Shape, pack
from dbiased_jax.cli.main import main
from dbiased_jax.config import loading, parts
from dbiased_jax.config.values import change, paper_config
from dbiased_jax.config.variants import vary
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.core.regions import Regions
from dbiased_jax.models.head import FrequencyTable


def config_of(name, **fields):
    """`train__steps=5` stands for --config.train.steps=5."""
    return loading.load(name, flags_of(**fields))


def model_of(variants, classes, predicates, **sizes):
    """The paper's network in other sizes, with a row of frequencies for every pair of classes."""
    config = change(vary(paper_config(), variants), {"model.union_groups": 1})
    change(config, {f"model.{name}": size for name, size in sizes.items()})
    frequencies = FrequencyTable(classes, np.arange(classes**2), np.zeros((classes**2 + 1, predicates)))
    facts = {"object_classes": classes, "predicate_classes": predicates, "frequencies": frequencies}
    return parts.build_model(config, parts.build_method(config), **facts)


def flags_of(**fields):
    return [f"--config.{field.replace('__', '.')}={value}" for field, value in fields.items()]


def command(*arguments):
    return main([str(argument) for argument in arguments])


def random_boxes(count, random, side=100):
    corner = random.uniform(0, 0.6 * side, (count, 2))
    return np.hstack([corner, corner + random.uniform(2, 0.39 * side, (count, 2))]).astype(np.float32)


def graph_of(boxes, labels, relations=(), name="image", size=(100, 100), split="train"):
    return SceneGraph(
        name,
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(labels, np.int32),
        np.array(relations, np.int32).reshape(-1, 3),
        size,
        split,
    )


def sample_of(count, random, **parts):
    return Regions((100, 100), random_boxes(count, random), np.ones(count, np.int32), **parts)


def batch_of(samples, shape=None, inputs=None):
    """For one device, without the device axis."""
    packed = pack([samples], shape or Shape(4, 32, 256), inputs or Inputs("predcls", {}), exact=True)
    return jax.tree.map(lambda values: jax.numpy.asarray(values[0]), packed)


def read_examples(prepared, split, count=None):
    index = prepared.index([split])
    images = np.arange(len(index.objects))[:count]
    return list(pipeline.examples(prepared, index, images, prepared.description.row_shapes))


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


SHORT = {
    "train__steps": 60,
    "train__validate_every": 20,
    "data__generated_images": 120,
    "train__batch_size": 6,
}


def train(workdir, *arguments, **fields):
    return command(
        "train", "--config", "quickstart", "--workdir", workdir, *flags_of(**SHORT | fields), *arguments
    )
