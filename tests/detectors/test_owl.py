"""`samples/owl` is a tiny OwlViTForObjectDetection with random weights, as transformers 5.27.1 saved it.

`samples/make_owl.py` made it, and that library's results for it and for the published model.
"""

import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from dbiased_jax import photos
from dbiased_jax.cli.main import main
from dbiased_jax.core import boxes as box_ops
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.regions import class_probabilities
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.detectors.detector import run_method
from dbiased_jax.detectors.loading import load_detector, reload_detector
from dbiased_jax.detectors.owl import MAX_CLASSES, OwlOutputs, small_map
from dbiased_jax.detectors.owl_network import OwlImage, OwlText
from dbiased_jax.detectors.owl_text import PROMPTS, name_vectors
from dbiased_jax.pretrained.clip_tokenizer import ClipTokenizer
from dbiased_jax.pretrained.owl import PUBLISHED, read_image, read_text
from tests.detectors.checkpoints import save
from tests.detectors.conftest import load_published
from tests.detectors.test_fine_tuned_detr import SAMPLE as DETR_SAMPLE

SAMPLE = Path(__file__).parent / "samples/owl"
EXPECTED = load_file(SAMPLE / "outputs.safetensors")
PHOTO = EXPECTED["photo"]
with safe_open(SAMPLE / "outputs.safetensors", "numpy") as file:
    NAMES, TEXTS = (json.loads(file.metadata()[key]) for key in ("names", "texts"))


@pytest.fixture(scope="module")
def owl():
    return load_detector(str(SAMPLE), classes=NAMES)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "owl")


def load(folder):
    return load_detector(str(folder), classes=NAMES)


def bare_outputs(detector, source, pictures):
    """Transformers reads each name as it stands, without our prompts."""
    detector.params["names"] = name_vectors(NAMES, source, prompts=["{}"]).vectors
    return [outputs for _, _, outputs in detector.run_network(pictures)]


def split_tokenizer(folder):
    """Into the two files of earlier versions of transformers, as an editor on Windows saves them."""
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text(json.dumps(model["vocab"]), encoding="utf-8-sig")
    lines = ["#version: 0.2", *map(" ".join, model["merges"]), "", ""]
    (folder / "merges.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))


@pytest.mark.parity
def test_results_match_transformers():
    detector = load(SAMPLE)
    [outputs] = bare_outputs(detector, str(SAMPLE), [PHOTO])
    for name, values in (outputs._asdict() | {"text": detector.params["names"]}).items():
        np.testing.assert_allclose(values, EXPECTED[name], rtol=0, atol=3e-5, err_msg=name)


@pytest.mark.parity
def test_token_ids_match_transformers_from_either_form_of_the_files(folder):
    split_tokenizer(folder)
    for source in (SAMPLE, folder):
        np.testing.assert_array_equal(ClipTokenizer(str(source), 520).ids(TEXTS, 16), EXPECTED["ids"])


@pytest.mark.slow
@pytest.mark.parity
def test_the_published_model_matches_transformers_on_ten_photos(shared):
    detector, expected = load_published("owl", classes=NAMES), load_file(f"{SAMPLE}_published.safetensors")
    np.testing.assert_array_equal(ClipTokenizer(PUBLISHED, 49408).ids(TEXTS, 16), expected["ids"])
    paths = sorted((shared / "data/photos").glob("*.jpg"))
    pictures = [photos.load(path) for path in paths]
    assert len(paths) == 10

    [found] = detector.extract([photos.load(shared / "data/photos/2373554.jpg")], [None])
    assert found.feature_map.shape == (24, 24, 128)
    skier = found.detection_boxes[found.detection_logits[:, 1 + NAMES.index("person")].argmax()]
    assert box_ops.iou(skier, np.float32([184, 50, 269, 237])) > 0.8  # Where DETR finds the person.

    for path, outputs in zip(paths, bare_outputs(detector, PUBLISHED, pictures), strict=True):
        rows = expected[f"{path.name}.rows"]
        np.testing.assert_allclose(outputs.logits[rows], expected[f"{path.name}.logits"], rtol=0, atol=1e-3)
        np.testing.assert_allclose(outputs.boxes[rows], expected[f"{path.name}.boxes"], rtol=0, atol=1e-4)


def test_a_name_is_the_mean_of_its_prompts_whatever_the_other_names():
    names = [f"thing {index}" for index in range(9)] + ["red_cup"]  # More prompts than one chunk holds.
    alone = name_vectors([prompt.format("red cup") for prompt in PROMPTS], str(SAMPLE), ["{}"]).vectors.sum(0)
    np.testing.assert_allclose(
        name_vectors(names, str(SAMPLE)).vectors[-1], alone / np.linalg.norm(alone), atol=1e-5
    )


def test_names_that_read_the_same_are_pointed_out(caplog):
    name_vectors(["cup", "mug", "Cup"], str(SAMPLE))
    [message] = caplog.messages
    assert "cannot tell 'Cup' from 'cup'" in message


def test_detections_and_given_boxes_of_a_worked_example(owl):
    boxes = [[0.25, 0.25, 0.5, 0.5], [0.25, 0.25, 0.5, 0.4], [0.25, 0.25, 0.4, 0.5], [0.9, 0.9, 0.4, 0.4]]
    boxes += [[0.75, 0.25, 0.2, 0.2], [0.25, 0.75, 0.2, 0.2]]
    # The first repeats the second, the third is as close under another name, and the last is too weak.
    logits = np.float32([[0, -9], [1, -9], [-9, -1], [-30, 2], [-3, -30], [-5, -9]])
    outputs = OwlOutputs(jnp.eye(6).reshape(2, 3, 6), jnp.array(logits), jnp.array(boxes))
    found = owl.detect(outputs, (100, 100))
    expected = [[70, 70, 99, 99], [0, 5, 49, 44], [5, 0, 44, 49], [65, 15, 84, 34]]
    np.testing.assert_allclose(found.boxes, expected, atol=1e-4)
    np.testing.assert_array_equal(found.logits[:, 1:], logits[[3, 1, 2, 4]])
    assert class_probabilities(found.logits)[0, 2] == pytest.approx(expit(2))

    given = owl.describe(outputs, (100, 100), np.float32([[0, 0, 49, 49], [15, 65, 34, 84]]))
    votes = np.array([1, 0.8, 0.8, 0, 0, 0]) ** 8 * expit(logits.max(axis=1))
    weights = np.stack([votes / votes.sum(), np.eye(6)[5]])
    np.testing.assert_allclose(given.features, weights, atol=1e-5)
    np.testing.assert_allclose(given.logits, np.c_[[0, 0], weights @ logits], atol=1e-4)

    nothing = owl.detect(outputs._replace(logits=outputs.logits - 20), (100, 100))
    assert (nothing.boxes.shape, nothing.features.shape, nothing.logits.shape) == ((0, 4), (0, 6), (0, 3))


def test_given_boxes_get_the_features_of_equal_detections(owl):
    [found] = owl.extract([PHOTO], [None])
    odd = [[5, 5, 5, 5], [-30, -30, -10, -10], [20, 20, 10, 10]]
    [given] = owl.extract([PHOTO], [np.vstack([found.detection_boxes, odd])], detect=False)
    assert len(found.detection_boxes) > 5
    np.testing.assert_allclose(given.box_features[:-3], found.detection_features, atol=0.05)
    assert np.isfinite(given.box_features).all() and given.box_logits.shape[1] == owl.class_count == 6
    np.testing.assert_allclose(found.feature_map, EXPECTED["tokens"], atol=1e-4)


def test_the_map_of_a_large_model_is_no_larger_and_keeps_places():
    tokens = np.zeros((60, 60, 1024), np.float32)
    tokens[:30, 30:, [5, 133]] = 1
    cells = np.asarray(small_map(tokens))
    assert cells.shape == (24, 24, 128)
    np.testing.assert_allclose(cells[:11, 13:, 5], 2 / 8**0.5, atol=1e-6)
    assert not cells[13:].any() and not cells[:, :11].any() and not cells[..., 6:].any()


def test_bfloat16_is_close_and_other_input_sizes_work():
    pixels, results = PHOTO[None, :28, :56], []
    for dtype in (jnp.float32, jnp.bfloat16):
        sizes, params, _ = read_image(str(SAMPLE), dtype)
        results.append(run_method(OwlImage(**sizes), "__call__", params, pixels))
    assert (results[1].shape, results[1].dtype) == ((1, 4, 8, 12), np.float32)
    assert 1e-4 < np.abs(results[0] - results[1]).mean() < 0.02


def test_imported_parameters_are_shaped_as_new_ones(owl):
    sizes, text_params, _ = read_text(str(SAMPLE))
    for network, params, inputs in (
        (owl.network, owl.params, (PHOTO[None, :35, :35], np.array([[35, 35]]))),
        (OwlText(**sizes), text_params, (EXPECTED["ids"],)),
    ):
        new = jax.eval_shape(network.init, jax.random.key(0), *inputs)["params"]
        assert jax.tree.map(np.shape, new) == jax.tree.map(np.shape, params)


def test_wanted_names_reach_only_a_detector_that_can_look_for_them(owl):
    assert load_detector(str(SAMPLE), wanted=NAMES).identity == owl.identity
    assert reload_detector(None, str(SAMPLE), ["cup"]).classes == ("cup",)
    again = reload_detector(json.loads(json.dumps(owl.identity)), str(SAMPLE), ["cup"])
    assert (again.identity["kind"], again.classes) == ("owl", tuple(NAMES))
    assert load_detector(str(DETR_SAMPLE), wanted=NAMES).classes == ("LABEL_0", "LABEL_1")


@pytest.mark.slow
def test_prepare_looks_for_the_names_of_the_set(tmp_path):
    objects = [{"label": "cup", "box": [1, 2, 20, 30]}, {"label": "wooden table", "box": [0, 20, 59, 39]}]
    graph = {"objects": objects, "relations": [{"subject": 0, "predicate": "on", "object": 1}]}
    with (tmp_path / "graphs.jsonl").open("w") as file:
        for index, split in enumerate(["train", "val", "test"]):
            Image.fromarray(np.roll(PHOTO, 9 * index, axis=1)).save(tmp_path / f"{index}.png")
            print(json.dumps(graph | {"id": f"{index}.png", "split": split}), file=file)
    options = ["--photos", tmp_path, "--detector", SAMPLE, "--out", tmp_path / "set"]
    assert main(["prepare", *map(str, [tmp_path / "graphs.jsonl", *options])]) == 0
    origin = PreparedSet(tmp_path / "set").description.origin
    assert origin.detector["classes"] == list(origin.classes["detection_logits"]) == ["cup", "wooden table"]


def test_the_identity_follows_each_network_but_not_the_container(owl, folder):
    tensors = load_file(SAMPLE / "model.safetensors")
    for name in ("layer_norm.bias", "box_head.dense2.bias", "owlvit.text_projection.weight"):
        save_file(tensors | {name: tensors[name] + 1}, folder / "model.safetensors")
        assert load(folder).identity != owl.identity
    (folder / "model.safetensors").unlink()
    save(folder / "pytorch_model.bin", tensors)
    assert load(folder).identity == owl.identity


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (None, "needs names to look for"),
        (["cup", " "], "' ' is blank"),
        (["cup", "mug", "cup"], "'cup' is repeated"),
        ("cup", "Expected `array`"),
        (["cup"] * (MAX_CLASSES + 1), "length <= 10000"),
    ],
)
def test_unusable_names_are_refused(classes, message):
    with pytest.raises(InputError, match=message) as refusal:
        load_detector("owl", classes=classes)
    assert len(str(refusal.value)) < 300


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        (None, {"model_type": "owlv2"}, "model_type is 'owlv2', but only 'owlvit'"),
        ("text_config", {"hidden_act": "gelu"}, r"text_config\.hidden_act is 'gelu'"),
        ("vision_config", {"layer_norm_eps": 1e-6}, "layer_norm_eps is 1e-06"),
        ("text_config", {"num_attention_heads": 3}, "3 heads for a width of 8"),
        ("text_config", {"num_hidden_layers": 1}, "more than the 1 layers"),
        ("text_config", {"num_hidden_layers": 3}, r"layers\.2\..* is missing"),
        ("vision_config", {"image_size": 42}, r"position_embedding\.weight has shape \(26, 12\), not \(37"),
    ],
)
def test_a_variant_that_we_do_not_compute_is_refused(folder, section, change, message):
    config = json.loads((folder / "config.json").read_text())
    config.get(section, config).update(change)
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        load(folder)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", None, r"Cannot read OWL-ViT's weights from .*model\.safetensors"),
        ("model.safetensors", "cut short", "Cannot read OWL-ViT's weights"),
        ("vocab.json", None, "has no tokenizer"),
        ("vocab.json", '{"a": 0}', "does not number the model's 520 tokens"),
        ("vocab.json", '{"a', r"vocab\.json"),
        ("merges.txt", None, r"merges\.txt: no such file"),
        ("merges.txt", "a n\n", "1 merges are not a tokenizer of CLIP"),
        ("merges.txt", "no pieces\n" * 6, "Cannot build a tokenizer"),
        ("preprocessor_config.json", '{"do_center_crop": true}', "do_center_crop is True"),
    ],
)
def test_a_missing_or_damaged_file_is_named(folder, name, content, message):
    split_tokenizer(folder)
    (folder / name).write_text(content) if content else (folder / name).unlink()
    with pytest.raises(InputError, match=message):
        load(folder)
