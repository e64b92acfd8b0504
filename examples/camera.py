"""Tells what begins and ends in front of a camera: `python examples/camera.py`. Stop it with Ctrl-C.

It needs the extra `video`, and `pip install opencv-python-headless` to read the camera.
"""

import time
from collections.abc import Iterator

import cv2
import numpy as np

from dbiased_jax import predict_video


def frames() -> Iterator[tuple[float, np.ndarray]]:
    camera, start = cv2.VideoCapture(0), time.perf_counter()
    try:
        while True:
            # A camera queues a few frames while the model works, and only the newest is wanted.
            is_read, pixels = [camera.read() for _ in range(5)][-1]
            if not is_read:
                raise SystemExit("The camera gives no picture.")
            yield time.perf_counter() - start, pixels[..., ::-1]  # OpenCV's order is blue, green, red.
    finally:
        camera.release()


for line in predict_video(frames()):
    now, names = line["time"], [each["name"] for each in line["objects"]]
    for ended in line["ended"]:
        print(f"{now:.1f} s ended:", ended["subject"]["name"], ended["predicate"], ended["object"]["name"])
    for each in line["relations"]:
        if each["since"] == now:
            print(f"{now:.1f} s began:", names[each["subject"]], each["predicate"], names[each["object"]])
