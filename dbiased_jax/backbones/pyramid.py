"""The feature pyramid (FPN) of Lin et al., 2017."""

import flax.linen as nn

from dbiased_jax.backbones.maps import Backbone, Maps, Sizes, conv, inside


class Pyramid(nn.Module):
    """A backbone that adds the coarse maps of another to its fine ones. Its maps are zero in the padding."""

    body: Backbone
    channels: int

    @property
    def strides(self) -> tuple[int, ...]:
        return self.body.strides

    @nn.compact
    def __call__(self, images: Maps, sizes: Sizes) -> list[Maps]:
        levels: list[Maps] = []
        above = None
        for index, maps in reversed(list(enumerate(self.body(images, sizes)))):
            real = inside(maps, sizes, self.strides[index])
            merged = conv(f"lateral_{index}", self.channels, 1)(maps)
            if above is not None:
                merged += above.repeat(2, axis=1).repeat(2, axis=2)[:, : maps.shape[1], : maps.shape[2]]
            above = merged * real
            levels.insert(0, conv(f"output_{index}", self.channels, 3)(above) * real)
        return levels
