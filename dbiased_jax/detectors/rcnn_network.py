"""Faster R-CNN with a feature pyramid as Flax modules, and their parameters from `model_final.pth`."""

from collections.abc import Sequence
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from dbiased_jax.boxes import AnyArray
from dbiased_jax.detectors.config_file import ConfigFile
from dbiased_jax.detectors.pooling import ROI_BINS
from dbiased_jax.detectors.resnet import (
    STRIDES,
    Maps,
    ResNet,
    Sizes,
    cell_count,
    conv,
    inside,
    measure_stage,
    read_resnet,
)
from dbiased_jax.detectors.weights import Params, Weights
from dbiased_jax.errors import InputError

_BGR_MEAN = np.array([102.9801, 115.9465, 122.7717], np.float32)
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


def canvas(sizes: Int[AnyArray, "*batch 2"]) -> Int[AnyArray, "*batch 2"]:
    """The reference pads a lone image to whole cells, and that padding shapes its results; ours must not."""
    return cell_count(sizes, STRIDES[-1]) * STRIDES[-1]


class Pyramid(nn.Module):
    """The maps P2 to P5, which are zero beyond the `canvas`."""

    body: ResNet
    channels: int

    @nn.compact
    def __call__(self, pixels: UInt8[Array, "batch height width 3"], sizes: Sizes) -> list[Maps]:
        stages = self.body((pixels[..., ::-1] - _BGR_MEAN) * inside(pixels, sizes, 1), canvas(sizes))
        levels: list[Maps] = []
        above = None
        for index in reversed(range(len(STRIDES))):
            real = inside(stages[index], canvas(sizes), STRIDES[index])
            merged = conv(f"lateral_{index}", self.channels, 1)(stages[index]) * real
            if above is not None:
                merged += above.repeat(2, axis=1).repeat(2, axis=2)
            levels.insert(0, conv(f"output_{index}", self.channels, 3)(merged) * real)
            above = merged
        return levels


class ProposalHead(nn.Module):
    """Objectness logits and box offsets of every anchor, on P2 to P5 and on every second cell of P5."""

    channels: int
    anchors: int

    @nn.compact
    def __call__(
        self, levels: Sequence[Float[Array, "rows columns channels"]]
    ) -> list[tuple[Float[Array, "rows columns anchors"], Float[Array, "rows columns anchors 4"]]]:
        hidden = conv("hidden", self.channels, 3)
        objectness, offsets = conv("objectness", self.anchors, 1), conv("offsets", 4 * self.anchors, 1)
        maps = [nn.relu(hidden(cells)) for cells in (*levels, levels[-1][::2, ::2])]
        return [(objectness(cells), offsets(cells).reshape(*cells.shape[:2], -1, 4)) for cells in maps]


class BoxEncoder(nn.Module):
    hidden_width: int
    width: int

    @nn.compact
    def __call__(self, pooled: Float[Array, "boxes bins bins channels"]) -> Float[Array, "boxes features"]:
        channels_first = jnp.moveaxis(pooled, -1, 1).reshape(len(pooled), -1)
        hidden = nn.relu(nn.Dense(self.hidden_width, name="fc6")(channels_first))
        return nn.relu(nn.Dense(self.width, name="fc7")(hidden))


class BoxHead(nn.Module):
    """Class logits, and box offsets for each class."""

    encoder: BoxEncoder
    classes: int

    @nn.compact
    def __call__(
        self, pooled: Float[Array, "boxes bins bins channels"]
    ) -> tuple[Float[Array, "boxes classes"], Float[Array, "boxes classes 4"]]:
        features = self.encoder(pooled)
        offsets = nn.Dense(4 * self.classes, name="offsets")(features)
        return nn.Dense(self.classes, name="classifier")(features), offsets.reshape(len(pooled), -1, 4)


def read_pyramid(weights: Weights, config_path: Path) -> tuple[Pyramid, Params]:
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
    channels = weights.shape("backbone.fpn.fpn_inner1.bias", None)[0]
    params = {"body": body_params}
    for index, stage in enumerate(body.stages):
        params[f"lateral_{index}"] = weights.conv(
            f"backbone.fpn.fpn_inner{index + 1}", stage.channels, channels, 1
        )
        params[f"output_{index}"] = weights.conv(f"backbone.fpn.fpn_layer{index + 1}", channels, channels, 3)
    return Pyramid(body, channels), params


def read_proposal_head(weights: Weights, inputs: int, anchors: int) -> tuple[ProposalHead, Params]:
    channels = weights.shape("rpn.head.conv.bias", None)[0]
    return ProposalHead(channels, anchors), {
        "hidden": weights.conv("rpn.head.conv", inputs, channels, 3),
        "objectness": weights.conv("rpn.head.cls_logits", channels, anchors, 1),
        "offsets": weights.conv("rpn.head.bbox_pred", channels, 4 * anchors, 1),
    }


def read_box_head(weights: Weights, channels: int) -> tuple[BoxHead, Params]:
    encoder, encoder_params = read_box_encoder(weights, "roi_heads.box.feature_extractor", channels)
    classes = weights.shape("roi_heads.box.predictor.cls_score.bias", None)[0]
    return BoxHead(encoder, classes), {
        "encoder": encoder_params,
        "classifier": weights.dense("roi_heads.box.predictor.cls_score", encoder.width, classes),
        "offsets": weights.dense("roi_heads.box.predictor.bbox_pred", encoder.width, 4 * classes),
    }


def read_box_encoder(weights: Weights, name: str, channels: int) -> tuple[BoxEncoder, Params]:
    fc6 = weights.dense(f"{name}.fc6", channels * ROI_BINS**2)
    fc7 = weights.dense(f"{name}.fc7", len(fc6["bias"]))
    return BoxEncoder(len(fc6["bias"]), len(fc7["bias"])), {"fc6": fc6, "fc7": fc7}
