"""Same weights and inputs as the field's code, same outputs."""

import json

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from dbiased_jax.batching.model_inputs import Inputs
from dbiased_jax.batching.packing import Shape, pack
from dbiased_jax.core.regions import Regions
from tests.builders import model_of
from tests.models.reference_weights import Translation

pytestmark = pytest.mark.parity

TOLERANCE = 1e-4
CASES = [
    *(
        f"{model}_{task}"
        for model in ("motifs", "vctree", "transformer")
        for task in ("predcls", "sgcls", "sgdet")
    ),
    "tde_predcls",
]


def build(case):
    sizes = {
        "hidden": "hidden_dim",
        "embedding_width": "embed_dim",
        "pair_width": "pair_dim",
        "feed_forward": "feed_forward_dim",
        **{name: name for name in ("heads", "object_layers", "edge_layers")},
    }
    method = "tde" if case["model"] == "tde" else "plain"
    return model_of(
        f"{case.get('context', case['model'])},{case['mode']},{method}",
        case["object_classes"],
        case["predicate_classes"],
        **{ours: case[theirs] for ours, theirs in sizes.items() if theirs in case},
    )


def inputs_of(case):
    classes, prefix = case["object_classes"], "detection_" if case["mode"] == "sgdet" else ""
    row_shapes = {
        f"{prefix or 'box_'}features": (case["box_feature_dim"],),
        f"{prefix or 'box_'}logits": (classes,),
        f"{prefix}pair_features": (case["union_feature_dim"],),
        "detection_class_boxes": (classes, 4),
    }
    return Inputs(case["mode"], row_shapes)


def sample_of(image):
    return Regions(
        size=tuple(image["in.image_size"]),
        boxes=image["in.boxes"],
        labels=image.get("in.labels", np.zeros(len(image["in.boxes"]), np.int32)),
        chosen_pairs=image["in.pairs"],
        features=image["in.box_features"],
        logits=image.get("in.detector_logits"),
        class_boxes=image.get("in.boxes_per_class"),
        pair_features=image["in.union_features"],
    )


def outputs_of(scene, relations, batch, slot, is_tree):
    """One image's part of a batch, under the reference's names."""
    first, context = batch.images.first[slot], scene.context
    objects = slice(first, first + batch.images.counts[slot])
    pairs = batch.pairs.mask & (batch.objects.image[batch.pairs.subjects] == slot)
    final_boxes = batch.objects.boxes
    if batch.objects.class_boxes is not None:
        final_boxes = batch.objects.class_boxes[np.arange(len(scene.labels)), scene.labels]
    found = {
        "object_context": context.states[objects],
        "edge_context": scene.states[objects],
        "context_labels": scene.relation_labels[objects],
        "predicate_logits": relations.logits.reweighted[pairs],
        "factual_logits": sum(relations.branches)[pairs],
        "final_labels": scene.labels[objects],
        "final_scores": scene.scores[objects],
        "final_boxes": final_boxes[objects],
    }
    if context.logits is not None:
        found["object_logits"] = context.logits[objects]
    if is_tree:
        passes, link_logits = context.structure
        up, down = (np.where(p.sources < len(scene.labels), p.sources - first, -1) for p in passes)
        found |= {"parent": down[objects, 0], "left_child": up[objects, 0], "right_child": up[objects, 1]}
        found["pair_score_logits"] = link_logits[objects, objects]
        found["pair_scores"] = jax.nn.sigmoid(found["pair_score_logits"])
    return found


@pytest.mark.parametrize("name", CASES)
def test_outputs_match_the_reference_alone_and_in_one_padded_batch(shared, name):
    folder = shared / "golden/parity/relation" / name
    case, tensors = json.loads((folder / "config.json").read_text()), load_file(folder / "io.safetensors")
    variables = Translation(load_file(folder / "weights.safetensors"), case).variables()
    images = [
        {key.partition(".")[2]: value for key, value in tensors.items() if key.startswith(f"image{number}.")}
        for number in range(len(case["boxes_per_image"]))
    ]
    apply = jax.jit(build(case).apply)

    # The largest image fills its shape exactly, so it also runs with no padding at all.
    groups = [([image], Shape(1, 12, 132)) for image in images] + [(images, Shape(6, 32, 200))]
    for group, shape in groups:
        packed = pack([list(map(sample_of, group))], shape, inputs_of(case), exact=True)
        batch = jax.tree.map(lambda values: values[0], packed)
        with jax.default_matmul_precision("highest"):
            scene, relations = jax.device_get(apply(variables, batch))
        for slot, image in enumerate(group):
            found = outputs_of(scene, relations, batch, slot, case.get("context", case["model"]) == "vctree")
            expected = {
                key.removeprefix("out."): value for key, value in image.items() if key.startswith("out.")
            }
            if case["mode"] == "predcls":
                del expected["object_logits"]  # The reference's stand-in of ±1000 for the given labels.
            for key, values in expected.items():
                np.testing.assert_allclose(found[key], values, rtol=0, atol=TOLERANCE, err_msg=key)
