"""`samples/detr` is a tiny DetrForObjectDetection with random weights, as transformers 5.27.1 saved it.

It has transformers' own ResNet and two unnamed classes. `outputs.safetensors` has a photo of noise, and that
library's results on it with `downsample_in_bottleneck` off ("late") and on ("early").
"""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from dbiased_jax.core.errors import InputError
from dbiased_jax.detectors import box_pooling
from dbiased_jax.detectors.loading import load_detector

SAMPLE = Path(__file__).parent / "samples/detr"
CONFIG = json.loads((SAMPLE / "config.json").read_text())


def resnet(**changes):
    return {"backbone_config": CONFIG["backbone_config"] | changes}


def load(folder, changes, tensors=None):
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    save_file(tensors or load_file(SAMPLE / "model.safetensors"), folder / "model.safetensors")
    return load_detector(str(folder))


@pytest.mark.parity
@pytest.mark.parametrize("stride", ["late", "early"])
def test_results_match_transformers(tmp_path, stride):
    expected = load_file(SAMPLE / "outputs.safetensors")
    detector = load(tmp_path, resnet(downsample_in_bottleneck=stride == "early"))
    assert detector.classes == ("LABEL_0", "LABEL_1")
    assert (detector.identity == load_detector(str(SAMPLE)).identity) == (stride == "late")
    [found] = detector.extract([expected["photo"]], [None])
    cells = box_pooling.cover(expected[f"{stride}.encoded"].reshape(3, 4, 8), 32, (100, 70))
    np.testing.assert_allclose(found.feature_map, cells, atol=1e-4)
    logits = expected[f"{stride}.logits"][:, [2, 0, 1]]
    best = (np.exp(logits[:, 1:]).max(axis=1) / np.exp(logits).sum(axis=1)).argmax()
    np.testing.assert_allclose(found.detection_logits[0], logits[best], atol=1e-4)
    centre, size = expected[f"{stride}.boxes"][best].reshape(2, 2) * [100, 70]
    corners = np.clip([centre - size / 2, centre + size / 2 - 1], 0, [99, 69])
    np.testing.assert_allclose(found.detection_boxes[0], corners.ravel(), atol=0.01)


def test_the_names_of_transformers_5_give_the_same_detector(tmp_path):
    tensors = {
        name.replace(".conv_encoder", "").replace("out_proj", "o_proj").replace(".fc", ".mlp.fc"): values
        for name, values in load_file(SAMPLE / "model.safetensors").items()
    }
    assert load(tmp_path, {}, tensors).identity == load_detector(str(SAMPLE)).identity


@pytest.mark.parametrize(
    "changes",
    [
        {"dilation": None, "backbone": None, "backbone_kwargs": None},
        {"backbone_config": None, "backbone_kwargs": {"in_chans": 3, "out_indices": [1, 2, 3, 4]}},
        {"backbone_config": {"model_type": "timm_backbone", "backbone": "resnet101.a1_in1k"}},
    ],
)
def test_configs_of_other_versions_are_read(tmp_path, changes):
    assert load(tmp_path, changes).identity == load_detector(str(SAMPLE)).identity


def test_own_classes_are_kept_where_coco_has_a_gap(tmp_path):
    names = [f"garment {slot}" for slot in range(26)] + ["hat"]
    head = {"weight": np.ones((28, 8), np.float32), "bias": np.ones(28, np.float32)}
    tensors = load_file(SAMPLE / "model.safetensors")
    tensors |= {f"class_labels_classifier.{part}": values for part, values in head.items()}
    assert load(tmp_path, {"id2label": dict(enumerate(names))}, tensors).classes == tuple(names)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dilation": True}, "dilation is True, but only False"),
        ({"position_embedding_type": "learned"}, "position_embedding_type is 'learned'"),
        ({"activation_function": "gelu"}, "activation_function is 'gelu'"),
        (resnet(hidden_act="silu"), "hidden_act is 'silu'"),
        (resnet(layer_type="basic"), "layer_type is 'basic'"),
        (resnet(downsample_in_first_stage=True), "downsample_in_first_stage is True"),
        (resnet(model_type="swin"), "model_type is 'swin', but only a ResNet"),
        (resnet(model_type="timm_backbone", backbone="resnetblur50"), "backbone is 'resnetblur50'"),
        (resnet(model_type="timm_backbone", output_stride=16), "output_stride is 16"),
        ({"backbone_config": None, "backbone": "seresnet50"}, "backbone is 'seresnet50'"),
        ({"backbone_kwargs": {"output_stride": 16}}, r"backbone_kwargs\.output_stride is 16"),
        ({"d_model": "wide"}, "d_model: Expected `int`"),
        ({"encoder_attention_heads": 3}, "3 heads for a width of 8"),
        ({"id2label": {"0": "cat"}}, "must name the 2 classes"),
        ({"id2label": {"1": "cat", "2": "dog"}}, "numbered from 0"),
    ],
)
def test_a_variant_that_we_do_not_compute_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, changes)


def test_a_hub_id_is_recognised_by_its_config(tmp_path, monkeypatch):
    folder = shutil.copytree(SAMPLE, tmp_path / "detr")
    (folder / "preprocessor_config.json").write_text("{}")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name, revision: str(folder / name))
    assert load_detector("someone/tuned").identity == load_detector(str(SAMPLE)).identity


def test_other_pixel_statistics_are_refused(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "detr")
    usual = {"rescale_factor": 0.00392156862745098, "image_mean": [0.485, 0.456, 0.406]}
    (folder / "preprocessor_config.json").write_text(json.dumps(usual), encoding="utf-8-sig")
    assert load_detector(str(folder)).class_count == 3
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3}))
    with pytest.raises(InputError, match=r"preprocessor_config\.json: image_mean is \[0\.5"):
        load_detector(str(folder))
