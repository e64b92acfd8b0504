"""Reading frames from files."""

import shutil
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from dbiased_jax import InputError
from dbiased_jax.video import clips
from dbiased_jax.video.clips import Clip, DamagedClip
from tests.video.stand_in import painted, walk, write_clip

KINDS = [
    *(("a.mp4", "libx264"), ("a.MOV", "libx264"), ("a.mkv", "libx264"), ("a.webm", "libvpx")),
    *(("a.avi", "mpeg4"), ("a.flv", "libx264"), ("a.ts", "libx264"), ("a.mpg", "mpeg2video")),
    *(("a.wmv", "wmv2"), ("a.h264", "libx264")),
]


@pytest.mark.parametrize(("name", "codec"), KINDS)
def test_each_kind_of_file_gives_frames_at_the_rate(tmp_path, name, codec):
    path = write_clip(tmp_path / name, walk(25), codec)
    assert clips.is_clip(path)
    frames = list(Clip(path).frames(5))
    assert [frame.number for frame in frames] == [0, 5, 10, 15, 20]
    np.testing.assert_allclose([frame.time for frame in frames], [0, 0.2, 0.4, 0.6, 0.8], atol=1e-3)
    assert np.abs(frames[2].pixels.astype(int) - list(walk(11))[10]).mean() < 6


@pytest.mark.parametrize(("fps", "numbers"), [(1000, range(25)), (0.1, [0]), (3, [0, 9, 17])])
def test_no_frame_comes_twice_and_the_rate_need_not_divide_the_clips(clip, fps, numbers):
    assert [frame.number for frame in Clip(clip).frames(fps)] == list(numbers)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_are_turned_as_ffmpeg_defines_it(tmp_path, turns, is_mirrored):
    def turn(stream):
        stream.set_display_rotation(90 * turns, hflip=is_mirrored)

    [frame] = Clip(write_clip(tmp_path / "a.mp4", [painted()], prepare=turn)).frames(5)
    expected = np.rot90(painted(), turns)
    assert np.abs(frame.pixels.astype(int) - (expected[:, ::-1] if is_mirrored else expected)).mean() < 6


def test_wide_pixels_are_made_square(tmp_path):
    def stretch(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    [frame] = Clip(write_clip(tmp_path / "a.mp4", [painted()], prepare=stretch)).frames(5)
    assert frame.pixels.shape == (120, 240, 3)


@pytest.mark.parametrize(("name", "codec"), KINDS[:6])
def test_a_truncated_clip_gives_its_frames_and_then_the_fault(tmp_path, name, codec):
    options = {"movflags": "faststart"} if name in ("a.mp4", "a.MOV") else {}
    path = tmp_path / name
    with (
        av.open(write_clip(tmp_path / f"whole-{name}", walk(100), codec)) as whole,
        av.open(path, "w", options=options) as copy,
    ):
        stream = copy.add_stream_from_template(whole.streams.video[0])
        for packet in filter(lambda packet: packet.size, whole.demux()):
            packet.stream = stream
            copy.mux(packet)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10])
    frames = []
    with pytest.raises(DamagedClip, match=rf"{name} is cut short: it ends at .* of the 4\.\d s"):
        frames.extend(Clip(path).frames(5))
    assert 4 <= len(frames) < 20


@pytest.mark.parametrize("name", ["a.flv", "a.mkv"])
def test_with_longer_sound_and_no_length_for_the_pictures_only_a_truncated_clip_is_faulted(tmp_path, name):
    with av.open(tmp_path / name, "w") as container:
        pictures = container.add_stream("libx264", 25, width=160, height=120)
        sound = container.add_stream("aac", 8000, layout="mono")
        for pixels in walk(100):
            container.mux(pictures.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 40_000), np.float32), "fltp", "mono")
        samples.sample_rate = 8000
        container.mux(pictures.encode() + sound.encode(samples) + sound.encode())
    content = (tmp_path / name).read_bytes().replace(b"DURATION", b"SOMENOTE")
    (tmp_path / name).write_bytes(content)
    assert len(list(Clip(tmp_path / name).frames(5))) == 20
    for tenths in (5, 6, 7):
        (tmp_path / name).write_bytes(content[: len(content) * tenths // 10])
        with pytest.raises(DamagedClip, match=r"cut short: it ends at .* of the 5\.\d s"):
            list(Clip(tmp_path / name).frames(5))


def test_an_mp4_that_has_lost_its_index_says_so(clip, tmp_path):
    (tmp_path / "a.mp4").write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    with pytest.raises(InputError, match="cut short: its index"):
        Clip(tmp_path / "a.mp4")


def test_files_without_pictures_are_refused(tmp_path):
    with av.open(tmp_path / "sound.mp4", "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 1024), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux([*stream.encode(silence), *stream.encode()])
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mkv").write_text("Not found")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name} has no video stream"):
            Clip(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile a.ts\n"),
        ("list.mp4", "ffconcat version 1.0\nfile a.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_that_ffmpeg_would_follow_is_refused(tmp_path, name, text):
    write_clip(tmp_path / "a.ts", walk(5))
    (tmp_path / name).write_text(text)
    with av.open(tmp_path / name) as unguarded:
        assert len(list(unguarded.decode(video=0))) == 5
    with pytest.raises(InputError, match="is a playlist"):
        Clip(tmp_path / name)


def test_a_name_is_never_taken_for_a_protocol(clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(clip, "a.mp4")
    with pytest.raises(InputError, match="does not exist"):
        Clip(Path("concat:a.mp4"))
    assert len(list(Clip(write_clip(Path("concat:a.mp4"), walk(1))).frames(5))) == 1


def test_huge_frames_are_refused(clip, monkeypatch):
    monkeypatch.setattr(clips, "MAX_PIXELS", 10_000)
    with pytest.raises(InputError, match="more than 10,000 pixels"):
        Clip(clip)


def test_the_missing_extra_is_named(clip, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match="the extra `video`"):
        Clip(clip)
