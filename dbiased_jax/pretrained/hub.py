"""Finds the files of a model that transformers saved, in a folder or on the Hugging Face hub."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dbiased_jax.core.errors import InputError
from dbiased_jax.pretrained.config_file import ConfigFile

CONFIG, WEIGHTS = "config.json", "model.safetensors"
DETR, OWL = "facebook/detr-resnet-50", "google/owlvit-base-patch32"
REVISIONS = {
    DETR: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    OWL: "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
}
"""Runs name these weights by their digest, so a later change on the hub must not reach them."""

_SCALED_PIXELS = {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


def model_type(source: str) -> str | None:
    """What its config calls the model, if there is one."""
    path = locate(source, CONFIG)
    return ConfigFile(path).get("model_type", str) if path.exists() else None


def require_pixels(source: str, supported: Mapping[str, Any]) -> None:
    """Refuses a model whose photos are to be prepared in another way than ours."""
    if source not in REVISIONS and (path := find(source, "preprocessor_config.json")):
        ConfigFile(path).require({**_SCALED_PIXELS, **supported})


def find(source: str, filename: str) -> Path | None:
    """For a file that a model may lack."""
    return path if (path := locate(source, filename)).exists() else None


def locate(source: str, filename: str) -> Path:
    """`source` is a folder, the weights in one, or a hub id."""
    path = Path(source).expanduser()
    if path.suffix == ".safetensors":
        return path if filename == WEIGHTS else path.with_name(filename)
    if path.exists() or path.suffix in (".pth", ".pt") or not _HUB_ID.fullmatch(source):
        return path / filename
    import huggingface_hub  # Slow to import, and of no use for local weights.

    try:
        # A download asks the hub for news even when the file is cached.
        revision = REVISIONS.get(source)
        cached = huggingface_hub.try_to_load_from_cache(source, filename, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(huggingface_hub.hf_hub_download(source, filename, revision=revision))
    except Exception as error:  # The client passes on the errors of whichever HTTP library it uses.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"Cannot fetch {source} from the Hugging Face hub, and no folder has that name. Connect once, or "
            f"copy its {CONFIG} and {WEIGHTS} into a folder and name that. ({filename}: {reason})"
        ) from error
