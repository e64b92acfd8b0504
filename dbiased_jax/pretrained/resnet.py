"""A ResNet or ResNeXt from tensors with torchvision's names."""

from dbiased_jax.backbones.resnet import ResNet, Stage
from dbiased_jax.pretrained.tensors import Params, Weights, stack


def read_resnet(
    weights: Weights, *, stem: str, body: str, epsilon: float, stride_in_1x1: bool
) -> tuple[ResNet, Params]:
    """Depths, widths and groups come from the tensors whose names start with `stem` and `body`."""
    if stride_in_1x1:
        weights.note("stride_in_1x1")
    inputs = stem_channels = weights.shape(f"{stem}.conv1.weight", None, 3, 7, 7)[0]
    params = {"stem": weights.normed_conv(f"{stem}.conv1", f"{stem}.bn1", 3, inputs, 7, epsilon)}
    stages = tuple(measure_stage(weights, f"{body}.layer{number}") for number in (1, 2, 3, 4))
    for index, stage in enumerate(stages):
        first, *rest = (f"{body}.layer{index + 1}.{block}" for block in range(stage.blocks))
        names = f"{first}.downsample.0", f"{first}.downsample.1"
        shortcut = weights.normed_conv(*names, inputs, stage.channels, 1, epsilon)
        params[f"first_{index}"] = _block(weights, first, stage, inputs, epsilon) | {"shortcut": shortcut}
        inputs = stage.channels
        params[f"rest_{index}"] = stack([_block(weights, name, stage, inputs, epsilon) for name in rest])
    return ResNet(stem_channels, stages, stride_in_1x1), params


def measure_stage(weights: Weights, layer: str) -> Stage:
    inner_channels, group_width, _, _ = weights.shape(f"{layer}.0.conv2.weight", None, None, 3, 3)
    if inner_channels % group_width:
        raise weights.mismatch(f"the groups of {layer}.0.conv2.weight do not divide its channels")
    blocks = 2
    while any(f"{layer}.{blocks}.conv{part}.weight" in weights for part in (1, 2, 3)):
        blocks += 1
    channels = weights.shape(f"{layer}.0.conv3.weight", None, inner_channels, 1, 1)[0]
    return Stage(blocks, inner_channels, channels, inner_channels // group_width)


def _block(weights: Weights, block: str, stage: Stage, inputs: int, epsilon: float) -> Params:
    shapes = {
        "reduce": (inputs, stage.inner_channels, 1),
        "spatial": (stage.inner_channels // stage.groups, stage.inner_channels, 3),
        "expand": (stage.inner_channels, stage.channels, 1),
    }
    return {
        name: weights.normed_conv(f"{block}.conv{part}", f"{block}.bn{part}", *shape, epsilon)
        for part, (name, shape) in enumerate(shapes.items(), start=1)
    }
