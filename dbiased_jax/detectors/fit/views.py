"""What the frozen networks see in a photo: OWL-ViT what things are, and a ResNet where small ones lie."""

import copy
import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image

from dbiased_jax.backbones.resnet import ResNet, normalised
from dbiased_jax.core.boxes import AnyArray
from dbiased_jax.core.errors import InputError
from dbiased_jax.detectors import traceable
from dbiased_jax.detectors.detector import run_method
from dbiased_jax.detectors.owl import Owl, OwlNetwork
from dbiased_jax.detectors.owl_network import OwlHeads, OwlImage
from dbiased_jax.files import array_files
from dbiased_jax.photos import Photo, checked_size
from dbiased_jax.pretrained import hub
from dbiased_jax.pretrained.detr import read_detr
from dbiased_jax.pretrained.owl import read_heads, read_image
from dbiased_jax.pretrained.tensors import Params

OWL_SOURCE, RESNET_SOURCE = hub.OWL, hub.DETR
MAP_SIDE = 640
"""The ResNet sees each photo stretched to a square of this side."""
CHANNELS = (16, 64, 96)
"""What is kept of its maps at strides 4, 8 and 16."""
_SAMPLED_CELLS = 1600

Square = UInt8[AnyArray, "1 side side 3"]
Squares = dict[int, Square]
"""The stretched photo, for each length of side."""


class View(NamedTuple):
    """Of one photo, or of several along a first axis. The maps cover exactly the photo."""

    tokens: Float[Array, "*batch rows columns width"]
    logits: Float[Array, "*batch tokens classes"]
    boxes: Float[Array, "*batch tokens 4"]
    """Centre and size as fractions of the photo."""
    fine: Float[Array, "*batch fine_rows fine_columns fine_channels"] | None = None
    coarse: Float[Array, "*batch coarse_rows coarse_columns coarse_channels"] | None = None


class Frozen:
    def __init__(self, names: Float[np.ndarray, "classes text_width"], with_resnet: bool = True) -> None:
        """`names` are the classes' text vectors."""
        image, heads = read_image(OWL_SOURCE), read_heads(OWL_SOURCE)
        self.names, self.digest = names, image.digest + heads.digest
        self.owl = OwlNetwork(OwlImage(**image.sizes), OwlHeads(**heads.sizes), len(names))
        self._owl_params = jax.device_put({"image": image.params, "heads": heads.params})
        if with_resnet:
            detr, _ = read_detr(RESNET_SOURCE)
            body, self.digest = detr.sizes["backbone"], self.digest + detr.digest
            self._resnet = ResNet(body.stem_channels, body.stages[: len(CHANNELS)], body.stride_in_1x1)
            self._resnet_params = jax.device_put(detr.params["backbone"])

    def looking_for(self, names: Float[np.ndarray, "classes text_width"]) -> "Frozen":
        other = copy.copy(self)
        other.names, other.owl = names, self.owl.clone(name_count=len(names))
        return other

    def view(self, photo: Photo, projections: Params) -> View:
        """Without `projections`, it has no maps."""
        return self.view_of({side: _stretched(photo, side) for side in self.sides(projections)}, projections)

    def sides(self, projections: Params) -> set[int]:
        """Of the squares to which a photo is stretched."""
        return {self.owl.image.side, MAP_SIDE} if projections else {self.owl.image.side}

    def view_of(self, squares: Squares, projections: Params) -> View:
        pixels, params = squares[self.owl.image.side], self._owl_params | {"names": self.names}
        found = run_method(self.owl, "__call__", params, pixels, np.array([pixels.shape[1:3]]))
        tokens, logits, boxes = (part[0] for part in traceable.on_host(found))
        maps = (
            traceable.on_host(_project(self._levels(squares[MAP_SIDE]), projections)) if projections else ()
        )
        return View(tokens.astype(np.float16), logits.astype(np.float16), boxes, *maps)

    def projections(self, photos: Iterable[Photo]) -> Params:
        """For each of the ResNet's maps, the main directions in which its cells vary, at unit variance."""
        samples = [
            [
                np.asarray(cells).reshape(-1, cells.shape[-1])[:: -(-(len(cells) ** 2) // _SAMPLED_CELLS)]
                for cells in levels
            ]
            for levels in (self._levels(_stretched(photo, MAP_SIDE)) for photo in photos)
        ]
        projections = {}
        for level, (kept, parts) in enumerate(zip(CHANNELS, zip(*samples, strict=True), strict=True)):
            cells = np.concatenate(parts).astype(np.float64)
            variances, directions = np.linalg.eigh(np.cov(cells.T))
            # The floor keeps blank sample photos from blowing up all others.
            kernel = (directions / np.sqrt(np.maximum(variances, 1e-4 * (cells**2).mean() + 1e-6)))[:, -kept:]
            projections[str(level)] = {"mean": np.float32(cells.mean(axis=0)), "kernel": np.float32(kernel)}
        return projections

    def _levels(self, pixels: Square) -> list[Float[Array, "_rows _columns _channels"]]:
        return _levels(self._resnet, self._resnet_params, pixels)


class Viewer:
    """With a `cache` folder, each photo passes through the frozen networks only once, even across a kill."""

    def __init__(self, frozen: Frozen, projections: Params, cache: Path | None = None) -> None:
        self.frozen, self.projections, self._cache = frozen, projections, cache

    def __call__(self, photo: Photo) -> View:
        return (self._cache and _read(self._place(photo))) or self.frozen.view(photo, self.projections)

    def keep(self, photo: Photo) -> Path:
        """Stores the view, for `load`."""
        if not _read(path := self._place(photo)):
            parts = self.frozen.view(photo, self.projections)._asdict().items()
            array_files.save(path, {name: part for name, part in parts if part is not None}, compress=False)
        return path

    def _place(self, photo: Photo) -> Path:
        assert self._cache is not None
        return self._cache / f"{digest(photo)}.npz"


def digest(photo: Photo) -> str:
    return f"{hashlib.sha256(np.ascontiguousarray(photo).data).hexdigest()[:32]}-{photo.shape[1]}"


def load(path: Path) -> View:
    return View(**array_files.load(path))  # type: ignore[arg-type]


def _read(path: Path) -> View | None:
    try:
        return load(path)
    except (FileNotFoundError, InputError):  # What is damaged is made again, like what is missing.
        return None


def is_height_first(width: Any, height: Any, side: int) -> Any:
    """The quicker order of stretching. Each step rounds, and versions of Pillow differ in their order."""
    return (height > side) & (height - side > 2 * (width - side))


def _stretched(photo: Photo, side: int) -> UInt8[np.ndarray, "1 side side 3"]:
    width, height = checked_size(photo)
    halfway = (width, side) if is_height_first(width, height, side) else (side, height)
    image = Image.fromarray(photo).resize(halfway, Owl.resampling)
    return np.asarray(image.resize((side, side), Owl.resampling))[None]


@functools.partial(jax.jit, static_argnums=0)
def _levels(resnet: ResNet, params: Params, pixels: UInt8[Array, "1 side side 3"]) -> list[Array]:
    levels = run_method(resnet, "__call__", params, normalised(pixels), jnp.array([pixels.shape[1:3]]))
    return [cells[0] for cells in levels]


@jax.jit
def _project(levels: list[Array], projections: Params) -> tuple[Array, Array]:
    """The fine and the coarse map. Each cell of the fine one also holds its four quarters."""
    limit = jnp.finfo(jnp.float16).max
    quarters, fine, coarse = (
        jnp.matmul(cells - one["mean"], one["kernel"], precision="highest").clip(-limit, limit)
        for cells, one in ((cells, projections[str(level)]) for level, cells in enumerate(levels))
    )
    rows, columns, _ = fine.shape
    quarters = quarters.reshape(rows, 2, columns, 2, -1).swapaxes(1, 2).reshape(rows, columns, -1)
    return jnp.concatenate([fine, quarters], axis=-1).astype(jnp.float16), coarse.astype(jnp.float16)
