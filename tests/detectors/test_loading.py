import json

import huggingface_hub.constants
import numpy as np
import pytest
from safetensors.numpy import save_file

from dbiased_jax.core.errors import InputError
from dbiased_jax.detectors.loading import load_detector, reload_detector
from tests.detectors.checkpoints import save

BLOCK = "backbone.body.layer3.7"


def test_identity_follows_weights_and_size_but_not_the_container(rcnn, case_tensors, case_side, tmp_path):
    same = str(save(tmp_path / "same.pth", case_tensors | {"unknown": np.ones(3)}))
    bias = "roi_heads.relation.box_feature_extractor.fc7.bias"
    changed = str(save(tmp_path / "changed.pth", case_tensors | {bias: case_tensors[bias] + 1}))
    assert load_detector(same, short_side=case_side).identity == json.loads(json.dumps(rcnn.identity))
    assert load_detector(same).identity == rcnn.identity | {"short_side": 600}
    assert load_detector(changed).identity["weights"] != rcnn.identity["weights"]
    assert (rcnn.identity["kind"], rcnn.classes, rcnn.class_count) == ("faster-rcnn", None, 12)


def test_without_a_relation_stage_features_are_the_detectors_own(
    rcnn, case_tensors, case_photo, case_side, tmp_path
):
    tensors = {name: values for name, values in case_tensors.items() if ".relation." not in name}
    plain = load_detector(str(save(tmp_path / "plain.pth", tensors)), short_side=case_side)
    boxes = np.float32([[10, 20, 200, 150], [300, 100, 340, 290]])
    [own], [relation] = (each.extract([case_photo], [boxes], detect=False) for each in (plain, rcnn))
    # Only the detector's own fc7 output gives its logits.
    weight, bias = (tensors[f"roi_heads.box.predictor.cls_score.{part}"] for part in ("weight", "bias"))
    np.testing.assert_allclose(own.box_features @ weight.T + bias, relation.box_logits, atol=1e-4)
    assert np.abs(own.box_features - relation.box_features).max() > 0.5


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        (f"{BLOCK}.conv1.weight", None, "is missing"),
        ("roi_heads.relation.box_feature_extractor.fc6.weight", None, "is missing"),
        (
            f"{BLOCK}.conv1.weight",
            np.ones((64, 63, 1, 1)),
            r"has shape \(64, 63, 1, 1\), not \(64, 64, 1, 1\)",
        ),
        (f"{BLOCK}.bn1.bias", np.full(64, np.nan), "has values that are not finite"),
        (f"{BLOCK}.bn1.running_var", np.zeros(64), "is not positive"),
    ],
)
def test_a_wrong_tensor_is_named(case_tensors, tmp_path, name, values, message):
    tensors = {key: each for key, each in (case_tensors | {name: values}).items() if each is not None}
    with pytest.raises(InputError, match=rf"wrong\.pth does not hold .*: {name} {message}"):
        load_detector(str(save(tmp_path / "wrong.pth", tensors)))


def test_features_too_large_for_16_bits_are_refused(case_tensors, case_photo, case_side, tmp_path):
    path = save(tmp_path / "a.pth", case_tensors | {"backbone.fpn.fpn_layer4.bias": np.full(16, 1e6)})
    with pytest.raises(InputError, match="feature_map does not fit in 16 bits"):
        load_detector(str(path), short_side=case_side).extract([case_photo], [None], detect=False)


def test_other_paths_and_sizes_are_refused(tmp_path):
    (tmp_path / "page.pth").write_text("<html>Not found</html>")
    with pytest.raises(InputError, match=r"page\.pth as a PyTorch checkpoint: it does not start like one"):
        load_detector(str(tmp_path / "page.pth"))
    with pytest.raises(InputError, match=r"no known detector at .*absent\.pth"):
        load_detector(str(tmp_path / "absent.pth"))
    with pytest.raises(InputError, match=r"no known detector at .*detr, faster-rcnn"):
        load_detector(str(tmp_path))
    with pytest.raises(InputError, match=r"Cannot read .*config\.json"):
        load_detector(f"detr:{tmp_path}")
    (tmp_path / "config.json").write_text('{"model_type": "yolos"}')
    with pytest.raises(InputError, match="no known detector"):
        load_detector(str(tmp_path))
    with pytest.raises(InputError, match="model_type is 'yolos', but only 'detr'"):
        load_detector(f"detr:{tmp_path}")
    with pytest.raises(InputError, match="unknown field `side`"):
        load_detector(side=100)
    with pytest.raises(InputError, match=r">= 32.*short_side"):
        load_detector(short_side=0)


def test_an_unreachable_hub_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"Cannot fetch facebook/detr-resnet-50 .* into a folder"):
        load_detector()
    with pytest.raises(InputError, match=r"Cannot fetch someone/model .* no folder has that name"):
        load_detector("someone/model")


def test_cached_and_local_detr_need_no_hub(detr, detr_folder, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: pytest.fail("asked the hub"))
    assert load_detector().identity == load_detector(str(detr_folder)).identity == detr.identity
    assert load_detector("facebook/detr-resnet-50").identity == reload_detector(detr.identity).identity
    assert detr.identity == {"kind": "detr", "weights": "67fab1df1c51fbf7", "short_side": 480}


def test_a_recorded_identity_reloads_its_detector_and_no_other(rcnn, case, case_tensors, tmp_path):
    unusual = save(tmp_path / "weights.ckpt", case_tensors)
    for source in (str(case / "model_final.pth"), unusual, f"faster-rcnn:{unusual}"):
        assert reload_detector(rcnn.identity, source).identity == rcnn.identity
    assert reload_detector(None, f"faster-rcnn:{unusual}").identity == rcnn.identity | {"short_side": 600}
    with pytest.raises(InputError, match=r"checkpoint .* with --detector"):
        reload_detector(rcnn.identity)
    with pytest.raises(InputError, match=r"another digest.*Use the same detector"):
        reload_detector(rcnn.identity | {"weights": "another digest"}, str(unusual))
    with pytest.raises(InputError, match="no detector 'theirs'"):
        reload_detector(rcnn.identity | {"kind": "theirs"})


def test_missing_damaged_and_foreign_detr_weights_are_refused(detr_folder, tmp_path):
    (tmp_path / "config.json").symlink_to(detr_folder / "config.json")
    path = tmp_path / "model.safetensors"
    with pytest.raises(InputError, match="Cannot read DETR's weights"):
        load_detector(str(tmp_path))
    path.write_bytes(b"cut short")
    with pytest.raises(InputError, match="Cannot read DETR's weights"):
        load_detector(str(tmp_path))
    save_file({"other": np.ones(3)}, path)
    with pytest.raises(InputError, match=r"weights of DETR: .* is missing"):
        load_detector(str(path))
