"""Faster R-CNN with a feature pyramid, from a checkpoint of Scene-Graph-Benchmark.pytorch."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from dbiased_jax.backbones.pyramid import Pyramid
from dbiased_jax.core.errors import InputError
from dbiased_jax.files import torch_file
from dbiased_jax.pretrained.config_file import ConfigFile
from dbiased_jax.pretrained.resnet import measure_stage, read_resnet
from dbiased_jax.pretrained.tensors import Imported, Params, Weights

_SUPPORTED = {
    "INPUT.PIXEL_MEAN": [102.9801, 115.9465, 122.7717],
    "INPUT.PIXEL_STD": [1, 1, 1],
    "INPUT.TO_BGR255": True,
    "MODEL.RESNETS.RES5_DILATION": 1,
    "MODEL.FPN.USE_RELU": False,
    "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": 2,
    "MODEL.ROI_BOX_HEAD.POOLER_SCALES": [1 / 4, 1 / 8, 1 / 16, 1 / 32],
    "MODEL.ROI_HEADS.BBOX_REG_WEIGHTS": [10, 10, 5, 5],
}


def read_faster_rcnn(path: Path, bins: int) -> tuple[Imported, Float[np.ndarray, "levels anchors 4"]]:
    """Also gives the anchors of each level's first cell. Boxes are pooled into `bins` × `bins` cells."""
    weights = Weights(torch_file.read_tensors(path), path, "a Faster R-CNN with a feature pyramid")
    pyramid, pyramid_params = _pyramid(weights, path.with_name("config.yml"))
    predictor = "roi_heads.box.predictor"
    hidden, anchors = weights.outputs("rpn.head.conv"), weights.outputs("rpn.head.cls_logits")
    classes, width = weights.shape(f"{predictor}.cls_score.weight", None, None)
    sizes = {"backbone": pyramid, "classes": classes, "anchors": anchors, "proposal_channels": hidden}
    params = {
        "backbone": pyramid_params,
        "hidden": weights.conv("rpn.head.conv", pyramid.channels, hidden, 3),
        "objectness": weights.conv("rpn.head.cls_logits", hidden, anchors, 1),
        "anchor_offsets": weights.conv("rpn.head.bbox_pred", hidden, 4 * anchors, 1),
        "classifier": weights.dense(f"{predictor}.cls_score", width, classes),
        "class_offsets": weights.dense(f"{predictor}.bbox_pred", width, 4 * classes),
    }
    for stage, name in (("box", "box.feature_extractor"), ("relation", "relation.box_feature_extractor")):
        fc6, fc7 = f"roi_heads.{name}.fc6", f"roi_heads.{name}.fc7"
        if stage == "box" or f"{fc6}.weight" in weights or f"{fc7}.weight" in weights:
            widths = weights.outputs(fc6), width if stage == "box" else weights.outputs(fc7)
            sizes[f"{stage}_widths"] = widths
            params[f"{stage}_encoder"] = {
                "fc6": weights.dense(fc6, pyramid.channels * bins**2, widths[0]),
                "fc7": weights.dense(fc7, *widths),
            }
    cells = [weights.tensor(f"rpn.anchor_generator.cell_anchors.{level}", anchors, 4) for level in range(5)]
    return Imported(sizes, params, weights.digest()), np.stack(cells)


def _pyramid(weights: Weights, config_path: Path) -> tuple[Pyramid, Params]:
    # No tensor shows where a stage strides. The reference's ResNets do so early, and its ResNeXts late.
    groups = measure_stage(weights, "backbone.body.layer1").groups
    stride_in_1x1 = groups == 1
    if config_path.exists():
        config = ConfigFile(config_path)
        if config.get("MODEL.RESNETS.NUM_GROUPS", int, groups) != groups:
            raise InputError(f"{config_path} is of another network than the checkpoint. Move one of them.")
        config.require(_SUPPORTED)
        stride_in_1x1 = config.get("MODEL.RESNETS.STRIDE_IN_1X1", bool, stride_in_1x1)
    # This code base's frozen batch norm has no epsilon.
    body, body_params = read_resnet(
        weights, stem="backbone.body.stem", body="backbone.body", epsilon=0.0, stride_in_1x1=stride_in_1x1
    )
    channels = weights.outputs("backbone.fpn.fpn_inner1")
    params = {"body": body_params}
    for index, stage in enumerate(body.stages):
        lateral, output = f"backbone.fpn.fpn_inner{index + 1}", f"backbone.fpn.fpn_layer{index + 1}"
        params[f"lateral_{index}"] = weights.conv(lateral, stage.channels, channels, 1)
        params[f"output_{index}"] = weights.conv(output, channels, channels, 3)
    return Pyramid(body, channels), params
