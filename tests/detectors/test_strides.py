"""Where the stages of a Faster R-CNN's ResNet halve their maps, which no tensor tells."""

import shutil

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file

from dbiased_jax.core.errors import InputError
from dbiased_jax.detectors import box_pooling
from dbiased_jax.detectors.loading import load_detector
from tests.detectors.checkpoints import save


def plain_p5(tensors, image, stride_in_1x1):
    """The reference's network in NumPy, channels first and without groups."""

    def windows(maps, side, stride):
        padded = np.pad(maps, [(0, 0), (side // 2,) * 2, (side // 2,) * 2])
        return sliding_window_view(padded, (side, side), axis=(1, 2))[:, ::stride, ::stride]

    def conv(maps, name, stride=1):
        kernel = tensors[f"backbone.{name}.weight"]
        maps = np.tensordot(kernel, windows(maps, kernel.shape[-1], stride), [(1, 2, 3), (0, 3, 4)])
        return maps + np.reshape(tensors.get(f"backbone.{name}.bias", 0), (-1, 1, 1))

    def normed(maps, name, stride=1):
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        scale, bias, mean, variance = (
            tensors[f"backbone.body.{norm}.{part}"][:, None, None]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        return (conv(maps, f"body.{name}", stride) - mean) * scale / np.sqrt(variance) + bias

    maps = windows(normed(image.astype(float), "stem.conv1", 2).clip(0), 3, 2).max(axis=(3, 4))
    for stage, blocks in enumerate([3, 4, 23, 3], start=1):
        for block in range(blocks):
            name, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            inner = normed(maps, f"{name}.conv1", stride if stride_in_1x1 else 1).clip(0)
            inner = normed(inner, f"{name}.conv2", 1 if stride_in_1x1 else stride).clip(0)
            shortcut = maps if block else normed(maps, f"{name}.downsample.0", stride)
            maps = (normed(inner, f"{name}.conv3") + shortcut).clip(0)
    return conv(conv(maps, "fpn.fpn_inner4"), "fpn.fpn_layer4")


@pytest.fixture(scope="module")
def resnet_tensors(case_tensors):
    """The same ResNeXt as a plain ResNet, with zeros between its groups."""

    def ungrouped(kernel):
        group = np.arange(len(kernel)) // kernel.shape[1]
        return np.tile(kernel, (1, 8, 1, 1)) * (group[:, None] == group)[..., None, None]

    return {name: ungrouped(each) if ".conv2." in name else each for name, each in case_tensors.items()}


@pytest.mark.parity
def test_a_plain_resnet_strides_early(case, resnet_tensors, case_photo, case_side, tmp_path):
    golden = load_file(case / "io.safetensors")
    np.testing.assert_allclose(plain_p5(resnet_tensors, golden["image"], False), golden["p5"], atol=3e-4)
    p5 = plain_p5(resnet_tensors, golden["image"], True).transpose(1, 2, 0)
    detector = load_detector(str(save(tmp_path / "model_final.pth", resnet_tensors)), short_side=case_side)
    [found] = detector.extract([case_photo], [None], detect=False)
    np.testing.assert_allclose(found.feature_map, box_pooling.cover(p5, 32, (325, 233)), atol=3e-4)


@pytest.mark.parametrize(
    ("is_plain", "late_digest"), [(True, "5d0e2ab5a6729bf8"), (False, "3a67c485c3e768c1")]
)
def test_the_config_decides_and_the_identity_tells(
    case_tensors, resnet_tensors, tmp_path, is_plain, late_digest
):
    """`late_digest` is what version 0.1.0, which always strode late, has recorded in sets and runs."""
    path = str(save(tmp_path / "model_final.pth", resnet_tensors if is_plain else case_tensors))
    digests = {None: load_detector(path).identity["weights"]}
    for early in (False, True):
        (tmp_path / "config.yml").write_text(f"MODEL:\n  RESNETS:\n    STRIDE_IN_1X1: {str(early).lower()}")
        digests[early] = load_detector(path).identity["weights"]
    assert digests[False] == late_digest != digests[True]
    assert digests[None] == digests[is_plain]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("NUM_GROUPS: 8", "NUM_GROUPS: 1", "is of another network"),
        ("TO_BGR255: true", "TO_BGR255: false", "TO_BGR255 is False"),
        ("USE_RELU: false", "USE_RELU: true", "USE_RELU is True"),
        ("STRIDE_IN_1X1: false", "STRIDE_IN_1X1: maybe", "Expected `bool`"),
        ("AMP_VERBOSE: false", "AMP_VERBOSE: !!python/name:os.getcwd", "Cannot read"),
    ],
)
def test_the_references_config_is_read_and_a_variant_refused(shared, tmp_path, old, new, message):
    folder = shared / "golden/parity/whole/motifs_sgdet"
    path = str(shutil.copyfile(folder / "model_final.pth", tmp_path / "model_final.pth"))
    assert load_detector(str(folder / "model_final.pth")).identity == load_detector(path).identity
    (tmp_path / "config.yml").write_text((folder / "config.yml").read_text().replace(old, new))
    with pytest.raises(InputError, match=rf"(?=.*config\.yml).*{message}"):
        load_detector(path)
