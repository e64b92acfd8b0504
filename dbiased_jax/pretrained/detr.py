"""DETR from the files that transformers saves."""

import re
from typing import Any

from dbiased_jax.core.errors import InputError
from dbiased_jax.pretrained import hub
from dbiased_jax.pretrained.config_file import ConfigFile, Positive
from dbiased_jax.pretrained.resnet import read_resnet
from dbiased_jax.pretrained.tensors import Imported, Params, Weights, read_safetensors, stack

PUBLISHED = hub.DETR

_LAYER_SIZES = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
_SUPPORTED = {
    "model_type": "detr",
    "activation_function": "relu",
    "position_embedding_type": "sine",
    "dilation": False,
    "backbone_config.output_stride": 32,
    "backbone_config.hidden_act": "relu",
    "backbone_config.layer_type": "bottleneck",
    "backbone_config.downsample_in_first_stage": False,
}
_SUPPORTED_PIXELS = {
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}
# Many of timm's other networks have all the tensors of these, and compute something else.
_PLAIN_RESNET = r"((tv_|wide_|microsoft/)?resnet-?(26|50|101|152)(_2)?|resnext\d+_\d+x\d+d)(\..+)?"
# From the names of transformers' own ResNet, and of its version 5, to those of the published file.
_RENAMINGS: dict[str, Any] = {
    r"backbone\.model": "backbone.conv_encoder.model",
    r"embedder\.embedder": "layer.0",
    r"encoder\.stages\.(\d)\.layers": lambda found: f"layer{int(found[1]) + 1}",
    r"layer\.(\d)\.convolution": lambda found: f"conv{int(found[1]) + 1}",
    r"layer\.(\d)\.normalization": lambda found: f"bn{int(found[1]) + 1}",
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
    r"\.o_proj": ".out_proj",
    r"mlp\.fc": "fc",
}


def read_detr(source: str) -> tuple[Imported, list[str]]:
    """Also gives the name of each class slot."""
    config = ConfigFile(hub.locate(source, hub.CONFIG))
    _refuse_variants(config)
    hub.require_pixels(source, _SUPPORTED_PIXELS)
    path = hub.locate(source, hub.WEIGHTS)
    tensors = read_safetensors(path, "DETR")
    weights = Weights({_renamed(name): values for name, values in tensors.items()}, path, "DETR")

    name = "model.backbone.conv_encoder.model"
    early = config.get("backbone_config.downsample_in_bottleneck", bool, False)
    body, body_params = read_resnet(weights, stem=name, body=name, epsilon=1e-5, stride_in_1x1=early)
    width, queries = config.get("d_model", Positive, 256), config.get("num_queries", Positive, 100)
    labels = _labels(config, weights)
    sizes = {"backbone": body, "class_slots": len(labels), "width": width, "queries": queries}
    params = {
        "backbone": body_params,
        "projection": weights.conv("model.input_projection", body.stages[-1].channels, width, 1),
        "query_positions": weights.tensor("model.query_position_embeddings.weight", queries, width)[None],
        "norm": weights.layer_norm("model.decoder.layernorm", width),
        "classifier": weights.dense("class_labels_classifier", width, len(labels) + 1),
    }
    for index, outputs in enumerate((width, width, 4)):
        params[f"box_{index}"] = weights.dense(f"bbox_predictor.layers.{index}", width, outputs)
    for side in ("encoder", "decoder"):
        count, heads, hidden = (config.get(f"{side}_{key}", Positive, n) for key, n in _LAYER_SIZES.items())
        sizes |= {f"{side}_layers": count, f"{side}_heads": heads, f"{side}_hidden_width": hidden}
        params[side] = stack([_layer(weights, side, index, width, heads, hidden) for index in range(count)])
    return Imported(sizes, params, weights.digest()), labels


def _refuse_variants(config: ConfigFile) -> None:
    config.require(_SUPPORTED)
    family = config.get("backbone_config.model_type", str)
    if family not in (None, "timm_backbone", "resnet"):
        raise config.unsupported("backbone_config.model_type", "a ResNet")
    name = "backbone_config.backbone" if family else "backbone"
    if family != "resnet" and not re.fullmatch(_PLAIN_RESNET, config.get(name, str, "resnet50")):
        raise config.unsupported(name, "a plain ResNet or ResNeXt with bottleneck blocks")
    for name in config.get("backbone_kwargs", dict, {}).keys() - {"in_chans", "out_indices", "out_features"}:
        raise config.unsupported(f"backbone_kwargs.{name}", "its default")


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMINGS.items():
        name = re.sub(pattern, replacement, name)
    return name


def _labels(config: ConfigFile, weights: Weights) -> list[str]:
    """Transformers saves no names for two unnamed classes, and calls them as we do here."""
    slots = range(weights.shape("class_labels_classifier.bias", None)[0] - 1)
    names = config.get("id2label", dict[int, str], {slot: f"LABEL_{slot}" for slot in slots})
    if sorted(names) != list(slots) or set(names.values()) <= {"N/A"}:
        raise InputError(f"{config.path}: id2label must name the {len(slots)} classes, numbered from 0.")
    return [names[slot] for slot in slots]


def _layer(weights: Weights, side: str, index: int, width: int, heads: int, hidden_width: int) -> Params:
    layer = f"model.{side}.layers.{index}"
    return {
        **_attention(weights, f"{layer}.self_attn", "own", width, heads),
        **(_attention(weights, f"{layer}.encoder_attn", "cross", width, heads) if side == "decoder" else {}),
        "widen": weights.dense(f"{layer}.fc1", width, hidden_width),
        "narrow": weights.dense(f"{layer}.fc2", hidden_width, width),
        "norm": weights.layer_norm(f"{layer}.final_layer_norm", width),
    }


def _attention(weights: Weights, source: str, name: str, width: int, heads: int) -> Params:
    if width % heads:
        raise weights.mismatch(f"its config has {heads} heads for a width of {width}")
    params = {}
    for role in ("query", "key", "value"):
        dense = weights.dense(f"{source}.{role[0]}_proj", width, width)
        params[role] = {part: values.reshape(*values.shape[:-1], heads, -1) for part, values in dense.items()}
    params["out"] = weights.dense(f"{source}.out_proj", width, width)
    params["out"]["kernel"] = params["out"]["kernel"].reshape(heads, -1, width)
    return {name: params, f"{name}_norm": weights.layer_norm(f"{source}_layer_norm", width)}
