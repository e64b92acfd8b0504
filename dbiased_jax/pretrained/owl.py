"""OWL-ViT from the files that transformers saves. Each of its three networks is read by itself."""

from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from dbiased_jax.backbones.vit import RGB_DEVIATION, RGB_MEAN, TowerSizes
from dbiased_jax.files import torch_file
from dbiased_jax.pretrained import hub
from dbiased_jax.pretrained.config_file import ConfigFile, Positive
from dbiased_jax.pretrained.tensors import Imported, Params, Weights, read_safetensors, stack

PUBLISHED = hub.OWL

_IMAGE, _TEXT = "owlvit.vision_model", "owlvit.text_model"
_SIZE_NAMES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
_USUAL_SIZES = {"vision_config": (768, 12, 12, 3072), "text_config": (512, 12, 8, 2048)}
_SUPPORTED: dict[str, Any] = {"model_type": "owlvit"} | {
    f"{tower}.{name}": value
    for tower in _USUAL_SIZES
    for name, value in {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}.items()
}
_SUPPORTED_PIXELS = {
    "do_resize": True,
    "do_center_crop": False,
    "resample": 3,
    "image_mean": RGB_MEAN,
    "image_std": RGB_DEVIATION,
}


def read_image(source: str = PUBLISHED, dtype: DTypeLike = np.float32) -> Imported:
    """For `OwlImage`. The digest does not depend on `dtype`."""
    config, weights = _open(source, _IMAGE, "layer_norm.")
    hub.require_pixels(source, _SUPPORTED_PIXELS)
    tower, layers = _layers(config, "vision_config", weights, _IMAGE, dtype)
    side = config.get("vision_config.image_size", Positive, 768)
    patch = config.get("vision_config.patch_size", Positive, 32)
    width, grid, embeddings = tower.width, side // patch, f"{_IMAGE}.embeddings"
    kernel = weights.tensor(f"{embeddings}.patch_embedding.weight", width, 3, patch, patch)
    positions = weights.tensor(f"{embeddings}.position_embedding.weight", grid**2 + 1, width)
    params = {
        "patches": {"kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, width).astype(dtype)},
        "positions": positions[1:].reshape(grid, grid, width),
        "summary": weights.tensor(f"{embeddings}.class_embedding", width) + positions[0],
        "input_norm": weights.layer_norm(f"{_IMAGE}.pre_layernorm", width),
        "tower": {"layers": layers, "norm": weights.layer_norm(f"{_IMAGE}.post_layernorm", width)},
        "norm": weights.layer_norm("layer_norm", width),
    }
    return Imported({"tower": tower, "patch": patch, "side": side, "dtype": dtype}, params, weights.digest())


def read_heads(source: str = PUBLISHED) -> Imported:
    """For `OwlHeads`."""
    config, weights = _open(source, "class_head.", "box_head.")
    width, text_width = _tower_sizes(config, "vision_config").width, _text_width(config)
    params = {
        "embedding": weights.dense("class_head.dense0", width, text_width),
        "shift": weights.dense("class_head.logit_shift", width, 1),
        "scale": weights.dense("class_head.logit_scale", width, 1),
    }
    for index, outputs in enumerate((width, width, 4)):
        params[f"box_{index}"] = weights.dense(f"box_head.dense{index}", width, outputs)
    return Imported({"text_width": text_width}, params, weights.digest())


def read_text(source: str = PUBLISHED, dtype: DTypeLike = np.float32) -> Imported:
    """For `OwlText`."""
    config, weights = _open(source, _TEXT, "owlvit.text_projection.")
    tower, layers = _layers(config, "text_config", weights, _TEXT, dtype)
    width, text_width = tower.width, _text_width(config)
    words = weights.tensor(f"{_TEXT}.embeddings.token_embedding.weight", None, width)
    positions = weights.tensor(f"{_TEXT}.embeddings.position_embedding.weight", None, width)
    params = {
        "words": {"embedding": words},
        "positions": positions,
        "tower": {"layers": layers, "norm": weights.layer_norm(f"{_TEXT}.final_layer_norm", width)},
        "projection": {"kernel": weights.tensor("owlvit.text_projection.weight", text_width, width).T},
    }
    sizes = {
        "tower": tower,
        "vocabulary_size": len(words),
        "length": len(positions),
        "text_width": text_width,
    }
    return Imported(sizes | {"dtype": dtype}, params, weights.digest())


def _open(source: str, *prefixes: str) -> tuple[ConfigFile, Weights]:
    config = ConfigFile(hub.locate(source, hub.CONFIG))
    config.require(_SUPPORTED)
    path = hub.find(source, hub.WEIGHTS, hub.OLD_WEIGHTS) or hub.locate(source, hub.WEIGHTS)
    is_old = path.name == hub.OLD_WEIGHTS
    tensors = torch_file.read_tensors(path) if is_old else read_safetensors(path, "OWL-ViT", prefixes)
    return config, Weights(tensors, path, "OWL-ViT")


def _text_width(config: ConfigFile) -> int:
    return config.get("projection_dim", Positive, 512)


def _tower_sizes(config: ConfigFile, section: str) -> TowerSizes:
    usual = zip(_SIZE_NAMES, _USUAL_SIZES[section], strict=True)
    return TowerSizes(*(config.get(f"{section}.{name}", Positive, size) for name, size in usual))


def _layers(
    config: ConfigFile, section: str, weights: Weights, model: str, dtype: DTypeLike
) -> tuple[TowerSizes, Params]:
    width, count, heads, hidden_width = sizes = _tower_sizes(config, section)
    if width % heads:
        raise weights.mismatch(f"its config has {heads} heads for a width of {width}")
    if f"{model}.encoder.layers.{count}.layer_norm1.weight" in weights:
        raise weights.mismatch(f"{model} has more than the {count} layers of its config")
    weights.note(f"{heads} heads")

    def layer(name: str) -> Params:
        products = {
            role: weights.dense(f"{name}.self_attn.{theirs}_proj", width, width)
            for role, theirs in {"query": "q", "key": "k", "value": "v", "out": "out"}.items()
        }
        products["widen"] = weights.dense(f"{name}.mlp.fc1", width, hidden_width)
        products["narrow"] = weights.dense(f"{name}.mlp.fc2", hidden_width, width)
        return jax.tree.map(lambda values: values.astype(dtype, copy=False), products) | {
            "attention_norm": weights.layer_norm(f"{name}.layer_norm1", width),
            "norm": weights.layer_norm(f"{name}.layer_norm2", width),
        }

    return sizes, stack([layer(f"{model}.encoder.layers.{index}") for index in range(count)])
