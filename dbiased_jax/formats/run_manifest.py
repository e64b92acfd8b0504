"""`run.json`, which says what a run or an export is. Earlier versions are read as the newest."""

from pathlib import Path
from typing import Any, TypeVar

from dbiased_jax.core.errors import InputError
from dbiased_jax.files import manifests

MANIFEST = "run.json"
VERSION = 2

Content = TypeVar("Content")


def read(folder: Path, content_type: type[Content]) -> Content:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} holds no run. Name a folder that `dbiased train` has written.")
    return manifests.read(folder / MANIFEST, content_type, upgrades=[_from_version_1])


def _from_version_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """It has no `evaluate.decoding`, and lists the settings of every part, used or not."""
    config = manifest["config"]
    encoder, method = config["model.encoder"], config["loss.method"]
    has_posterior = method not in ("tde", "cogtree") and not config["data.resample"]
    decodings = {
        "balance": has_posterior and config["evaluate.balance"] is not None,
        "logit_adjustment": config["evaluate.logit_adjustment"],
        "best_balance": has_posterior and config["evaluate.auto_balance"],
    }
    config["evaluate.decoding"] = next((name for name, applies in decodings.items() if applies), "plain")
    sources = {
        "model.embedding_width": config["model.word_vectors"],
        "loss.cogtree": config["loss.cogtree_run"],
    }
    is_used = {
        ("model.heads", "model.object_layers", "model.edge_layers"): encoder in ("transformer", "sg"),
        ("model.refine_pairs",): encoder != "sg",
        ("loss.kl_", "loss.regularizer", "loss.stop_gradient"): method == "dbiased",
        ("loss.cogtree",): method == "cogtree",
    }
    unused = tuple(start for starts, used in is_used.items() if not used for start in starts)
    kept = {field: value for field, value in config.items() if not field.startswith(unused)}
    return manifest | {"config": kept, "found": [field for field, source in sources.items() if source]}
