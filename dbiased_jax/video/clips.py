"""Reads the frames of a local video file one by one, as a player shows them."""

import collections
import contextlib
import math
import mimetypes
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.photos import Photo
from dbiased_jax.video import libraries

DEFAULT_FPS = 5.0
MAX_PIXELS = 8192 * 8192

# Python's own table of media types lacks some of these, unless the system adds them.
_EXTENSIONS = (".3gp", ".asf", ".flv", ".m2ts", ".m4v", ".mkv", ".mts", ".mxf", ".ogv", ".ts", ".wmv")
_RAW_STREAMS = (".264", ".265", ".h264", ".h265", ".hevc", ".y4m")
_PLAYLISTS = (".concat", ".ffconcat", ".m3u", ".m3u8", ".mpd", ".sdp")
# FFmpeg goes by content, not by name, and some of its other readers open the files or addresses in a list.
_SAFE_OPENING = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,h264,hevc,yuv4mpegpipe",
    "protocol_whitelist": "none",
    "max_pixels": str(MAX_PIXELS),
}
_MISSING_SECONDS = 0.25
"""A sound clip's stated length may exceed its frames by this much."""


class DamagedClip(InputError):
    """Raised after the last of the frames that could be read."""


class Frame(NamedTuple):
    number: int
    """From 0, among all frames of the source."""
    time: float
    """In seconds."""
    pixels: Photo


def is_clip(path: Path) -> bool:
    """By its name. Sound and playlists count too, so that their refusal gives the real cause."""
    kind = (mimetypes.guess_type(path.name)[0] or "").partition("/")[0]
    is_listed = path.suffix.lower() in _EXTENSIONS + _RAW_STREAMS + _PLAYLISTS
    return (is_listed or kind in ("video", "audio")) and not path.is_dir()


def check_fps(fps: float) -> None:
    if not 0 < fps < math.inf:
        raise InputError(f"fps is {fps}; give a number of frames a second above 0.")


class Clip:
    """Making one checks the file's header, so that a refusal comes before any slow work."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _open(path) as stream:
            self.seconds = _stated_seconds(stream)
            self.rate = float(stream.guessed_rate or 25)

    def frames(self, fps: float) -> Iterator[Frame]:
        """The first frame of every 1 / `fps` seconds. None is given twice."""
        with _open(self.path) as stream:
            start, time, taken = None, -1 / self.rate, -1
            for number, frame in enumerate(self._decoded(stream)):
                if frame.time is not None and (start is None or frame.time - start <= time):
                    # The first time stamp, or one that starts anew, as in recordings that were joined.
                    start = frame.time - time - 1 / self.rate
                time = time + 1 / self.rate if frame.time is None else frame.time - start
                # Matroska rounds times to milliseconds.
                if (period := math.floor((time + 1e-3) * fps)) > taken:
                    taken = period
                    yield Frame(number, max(time, 0.0), _as_shown(frame, stream))

    def _decoded(self, stream: Any) -> Iterator[Any]:
        av, count, fault = libraries.load("av"), 0, None
        start, ends = (
            float((stream.start_time or 0) * stream.time_base),
            collections.defaultdict[int, float](float),
        )
        for packet in _packets(stream.container):
            if packet is not None and (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                seconds = float((stamp + (packet.duration or 0)) * packet.time_base) - start
                ends[packet.stream.index] = max(ends[packet.stream.index], seconds)
            if packet is not None and packet.stream.index != stream.index:
                continue
            try:
                frames = stream.decode(packet)
                is_damaged = packet is None or packet.is_corrupt or any(each.is_corrupt for each in frames)
            except av.FFmpegError:
                frames, is_damaged = [], True
            if is_damaged and not fault:
                fault = f"is damaged or cut short near {ends[stream.index] or count / self.rate:.1f} s"
            count += len(frames)
            yield from frames
        stated, end = self.seconds, ends[stream.index]
        if stated is None and stream.container.duration:
            # This length is that of the longest stream, and the sound may go on for longer than the pictures.
            stated, end = stream.container.duration / 1e6 - start, max(ends.values())
        if stated and end < stated - max(_MISSING_SECONDS, 2 / self.rate):
            fault = f"is cut short: it ends at {end:.1f} s of the {stated:.1f} s that it states"
        if fault or not count:
            raise DamagedClip(
                f"{self.path} {fault or 'is empty'}. {count:,} of its frames could be read. "
                "Copy or export the clip again."
            )


def metadata(path: Path) -> dict[str, str]:
    with _open(path) as stream:
        return {key.lower(): value for key, value in stream.container.metadata.items()}


@contextlib.contextmanager
def _open(path: Path) -> Iterator[Any]:
    """Gives the video stream. FFmpeg gets an open file, as it may take a name for a protocol."""
    av = libraries.load("av")
    if not path.is_file():
        raise InputError(f"{path} {'is no regular file' if path.exists() else 'does not exist'}.")
    with path.open("rb") as file:
        try:
            container = av.open(file, options=_SAFE_OPENING)
        except (av.FFmpegError, OSError):
            raise InputError(f"{path} {_why_unreadable(path)}") from None
        with container:
            cover = av.stream.Disposition.attached_pic
            streams = [stream for stream in container.streams.video if not stream.disposition & cover]
            if not streams:
                raise InputError(f"{path} has no video stream. Give a clip with pictures.")
            stream = best if (best := container.streams.best("video")) in streams else streams[0]
            if stream.codec_context is None:
                raise InputError(f"{path} has a codec that FFmpeg cannot decode. Save it as H.264.")
            if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
                raise InputError(f"{path} has frames of more than {MAX_PIXELS:,} pixels. Shrink it first.")
            stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            yield stream


def _why_unreadable(path: Path) -> str:
    with path.open("rb") as file:
        header = file.read(16)
    if path.suffix.lower() in _PLAYLISTS or header.startswith((b"#EXTM3U", b"ffconcat")):
        return "is a playlist, and what it names is not opened. Give the video files themselves."
    if header[4:8] == b"ftyp":
        return "is damaged or cut short: its index of frames cannot be read. Copy or export the clip again."
    return "has no video stream in a known format, such as MP4, MOV, MKV, WebM, AVI or MPEG."


def _packets(container: Any) -> Iterator[Any]:
    """A fault that ends the reading gives None, for which a decoder hands over the frames that it holds."""
    try:
        yield from container.demux()
    except libraries.load("av").FFmpegError:
        yield None


def _stated_seconds(stream: Any) -> float | None:
    container = stream.container
    if container.format.name == "avi":  # FFmpeg shortens its duration to fit a file that is cut short.
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    start = float((stream.start_time or 0) * stream.time_base)
    with contextlib.suppress(KeyError, ValueError):
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
        return 3600 * hours + 60 * minutes + seconds - start
    # The sound may go on for longer than the pictures.
    return container.duration / 1e6 - start if container.duration and len(container.streams) == 1 else None


def _as_shown(frame: Any, stream: Any) -> Photo:
    """With square pixels, and turned or mirrored by the display matrix."""
    stretch = stream.sample_aspect_ratio or 1
    width = round(frame.width * stretch) if 1 / 4 <= stretch <= 4 else frame.width
    pixels = frame.to_ndarray(format="rgb24", width=max(width, 1))
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    (across, x_to_y, _), (y_to_x, down, _), _ = np.frombuffer(matrix, np.int32).reshape(3, 3).tolist()
    if abs(x_to_y) > abs(across):
        pixels, across, down = pixels.swapaxes(0, 1), y_to_x, x_to_y
    return np.ascontiguousarray(pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1])
