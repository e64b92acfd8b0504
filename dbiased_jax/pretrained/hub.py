"""Finds the files of a model that transformers saved, in a folder or on the Hugging Face hub."""

import re
from pathlib import Path

from dbiased_jax.core.errors import InputError
from dbiased_jax.pretrained.config_file import ConfigFile

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


def model_type(source: str) -> str | None:
    """What its config calls the model, if there is one."""
    path = locate(source, CONFIG)
    return ConfigFile(path).get("model_type", str) if path.exists() else None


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
        cached = huggingface_hub.try_to_load_from_cache(source, filename)
        return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(source, filename))
    except Exception as error:  # The client passes on the errors of whichever HTTP library it uses.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"Cannot fetch {source} from the Hugging Face hub, and no folder has that name. Connect once, or "
            f"copy its {CONFIG} and {WEIGHTS} into a folder and name that. ({filename}: {reason})"
        ) from error
