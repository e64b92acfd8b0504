import numpy as np
import pytest

from dbiased_jax.core.errors import InputError


def test_pixel_arrays_are_held_to_the_limit_of_photo_files(rcnn):
    with pytest.raises(InputError, match="more than 150 megapixels"):
        rcnn.extract([np.broadcast_to(np.uint8(0), (12_500, 12_500, 3))], [None])
