"""From the name that a user gives to a detector with its weights."""

from pathlib import Path

from dbiased_jax.detectors import detr
from dbiased_jax.detectors.detector import Detector
from dbiased_jax.detectors.faster_rcnn import FasterRcnn
from dbiased_jax.errors import InputError

DETR_REPOSITORY = "facebook/detr-resnet-50"
MIN_SHORT_SIDE, MAX_SHORT_SIDE = 32, 1600


def load_detector(name: str = "detr", *, short_side: int | None = None) -> Detector:
    """`name` is "detr", a folder with DETR's files, or a Faster R-CNN's `model_final.pth`."""
    if short_side is not None and not MIN_SHORT_SIDE <= short_side <= MAX_SHORT_SIDE:
        raise InputError(
            f"The short side must be {MIN_SHORT_SIDE} to {MAX_SHORT_SIDE} pixels, not {short_side}."
        )
    if name == "detr":
        return detr.Detr(_hub_file(detr.CONFIG_FILE), _hub_file(detr.WEIGHTS_FILE), short_side)
    path = Path(name).expanduser()
    if path.is_dir():
        return detr.Detr(path / detr.CONFIG_FILE, path / detr.WEIGHTS_FILE, short_side)
    if path.is_file():
        if path.suffix == ".safetensors":
            return detr.Detr(path.with_name(detr.CONFIG_FILE), path, short_side)
        return FasterRcnn(path, short_side)
    raise InputError(
        f"There is no detector at {name}. Give 'detr', a folder with the files of {DETR_REPOSITORY}, "
        "or the path of a Faster R-CNN checkpoint (model_final.pth)."
    )


def _hub_file(filename: str) -> Path:
    import huggingface_hub  # Slow to import, and of no use for local weights.

    # A download asks the hub for news even when the file is cached.
    cached = huggingface_hub.try_to_load_from_cache(DETR_REPOSITORY, filename)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(DETR_REPOSITORY, filename))
    except Exception as error:  # The client passes on the errors of whichever HTTP library it uses.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"Cannot fetch {DETR_REPOSITORY} from the Hugging Face hub. Connect once, or copy its "
            f"{detr.CONFIG_FILE} and {detr.WEIGHTS_FILE} into a folder and give that as the detector. "
            f"({reason})"
        ) from error
