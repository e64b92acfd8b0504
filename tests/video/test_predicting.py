"""From clips and frames to outputs, with the bundled relation model and a detector of colours."""

import json
import runpy
import shutil
import socket
import sys
from pathlib import Path

import networkx
import numpy as np
import pytest
from PIL import Image, ImageColor

from benchmarks import processes
from benchmarks.moving_photos import window
from benchmarks.video import steadiness
from dbiased_jax import InputError, predict_video
from dbiased_jax.drawing import picture
from dbiased_jax.video.clips import Clip
from tests.builders import command, read_lines
from tests.video import stand_in
from tests.video.stand_in import painted, walk, write_clip


@pytest.fixture
def loaded_once(predictor, monkeypatch):
    monkeypatch.setattr("dbiased_jax.predict.predictor.Predictor", lambda *_, **__: predictor)


def names(line):
    return {each["name"]: each["track"] for each in line["objects"]}


@pytest.mark.parametrize("full", [False, True])
def test_each_frame_is_answered_before_the_next_is_read(predictor, full):
    frames = iter([Image.fromarray(painted()), painted([24], 24), painted([28], 28)])
    lines = predict_video(frames, predictor, fps=10, full=full)
    first, second = next(lines), next(lines)
    assert len(list(frames)) == 1
    assert (second["id"], second["frame"], second["time"]) == ("1", 1, 0.1)
    assert names(first) == names(second) and {"person 1", "hat 1"} <= set(names(first))
    alone = predictor(painted(), full=full)
    assert [each | {"since": 0} for each in alone["relations"]] == first["relations"] != []


@pytest.mark.parametrize(
    ("video", "options", "fault"),
    [
        (painted(), {}, "many frames"),
        (Image.new("RGB", (9, 9)), {}, "many frames"),
        ([painted()], {"fps": 0}, "above 0"),
        ([(1, painted()), (1, painted())], {}, "frame 1: .* times that increase"),
        ([(True, painted())], {}, "frame 0: its time is True"),
        ([None], {}, "frame 0 is no photo"),
        ([painted()], {"draw": "a.png"}, "ends in .mp4"),
    ],
)
def test_bad_frames_are_refused(predictor, video, options, fault):
    with pytest.raises(InputError, match=fault):
        list(predict_video(video, predictor, **options))


def test_an_address_is_refused_without_a_connection(predictor, capsys):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.mp4"
        assert command("predict", address) == 1 and "http:// address" in capsys.readouterr().err
        with pytest.raises(InputError, match="address"):
            predict_video(address, predictor)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.usefixtures("loaded_once")
def test_the_command_keeps_what_a_truncated_clip_has_and_goes_on(clip, tmp_path, capsys):
    whole = write_clip(tmp_path / "short.mkv", walk(50)).read_bytes()
    (tmp_path / "short.mkv").write_bytes(whole[: len(whole) * 3 // 4])
    out, drawn = tmp_path / "graphs.jsonl", tmp_path / "drawn"
    assert command("predict", tmp_path / "short.mkv", clip, "--fps", 2, "--out", out, "--draw", drawn) == 1
    assert "short.mkv is cut short" in capsys.readouterr().err
    lines = read_lines(out)
    assert [(line["id"], line["time"]) for line in lines[-2:]] == [(f"{clip}#0", 0), (f"{clip}#13", 0.52)]
    assert len(lines) > 2 and all(names(line) == {"person 1": 1, "hat 1": 2} for line in lines)
    times = [frame.time for name in ("short.mp4", "walk.mp4") for frame in Clip(drawn / name).frames(99)]
    assert times == pytest.approx([line["time"] for line in lines])

    assert command("convert", out, "--out", tmp_path / "again.jsonl") == 0
    assert len(read_lines(tmp_path / "again.jsonl")) == len(lines)


@pytest.mark.usefixtures("loaded_once")
def test_text_tells_only_of_changes_and_graphml_of_all_frames(tmp_path, capsys):
    path = write_clip(tmp_path / "a.mp4", [painted()] * 25 + [painted(hat=None)] * 50)
    assert command("predict", path, "--to", "text") == 0
    first, second = capsys.readouterr().out.split("\n\n")
    assert first.startswith(f"Image {path}, frame 0, at 0.000 s\n") and first.endswith(", since 0.000 s")
    assert second.endswith("  Ended: person 1 -> wear -> hat 1, from 0.000 s to 1.800 s\n")
    assert command("predict", path, "--out", tmp_path / "a.graphml") == 0
    graph = networkx.read_graphml(tmp_path / "a.graphml")
    assert len(json.loads(graph.graph["images"])) == 15
    assert [since for *_, since in graph.edges(data="since")] == [0] * 9


def test_a_drawn_object_keeps_its_colour_and_a_stopped_camera_its_video(predictor, tmp_path):
    frames = [(50, painted([20, 100], None)), (51, painted([100], None)), (52, None)]
    lines = predict_video(frames, predictor, draw=tmp_path / "a.mp4")
    assert list(map(names, (next(lines), next(lines)))) == [{"person 1": 1, "person 2": 2}, {"person 2": 2}]
    lines.close()
    drawn = list(Clip(tmp_path / "a.mp4").frames(5))
    assert [frame.time for frame in drawn] == [0, 1]
    palette = np.array([ImageColor.getrgb(colour) for colour in picture.COLOURS])
    for frame in drawn:
        on_the_left_side = frame.pixels[picture.MARGIN + 300, picture.MARGIN + 5 * 100 + 1]
        assert np.abs(palette - on_the_left_side).sum(axis=1).argmin() == 1


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        ("walk.mp4 --draw . --overwrite", "would replace the input"),
        ("walk.mp4 --draw mine.mp4", "exists"),
        ("walk.mp4 --draw mine.mp4 --overwrite", "no drawing of ours"),
        ("walk.mp4 mine.mp4 --draw new.mp4", "Name a folder"),
        ("walk.mp4 walk.mp4", "given twice"),
        ("walk.mp4 a.jpg", "a command of their own"),
        ("walk.mp4 --to label-studio", "need photos"),
        ("walk.mp4 --fps nan", "above 0"),
        ("a.jpg --fps 2", "is for video"),
    ],
)
@pytest.mark.usefixtures("loaded_once")
def test_refusals_lose_nothing(clip, tmp_path, monkeypatch, capsys, words, fault):
    monkeypatch.chdir(tmp_path)
    paths = {Path(shutil.copy(clip, name)) for name in ("walk.mp4", "mine.mp4")}
    assert command("predict", *words.split()) == 1
    assert fault in capsys.readouterr().err
    assert set(Path().iterdir()) == paths and all(path.read_bytes() == clip.read_bytes() for path in paths)


def test_the_camera_example_tells_what_begins(predictor, monkeypatch, capsys):
    class Capture:
        frames, released = walk(15), False

        def read(self):
            frame = next(self.frames, None)
            return frame is not None, frame if frame is None else frame[..., ::-1]

        def release(self):
            Capture.released = True

    monkeypatch.setitem(sys.modules, "cv2", type("OpenCV", (), {"VideoCapture": lambda index: Capture()}))
    monkeypatch.setattr("dbiased_jax.video.prediction.Predictor", lambda: predictor)
    with pytest.raises(SystemExit, match="no picture"):
        runpy.run_path(str(Path(__file__).parents[2] / "examples/camera.py"))
    assert capsys.readouterr().out.count("began: person 1 wear hat 1") == 1 and Capture.released


def test_the_benchmark_counts_changes_and_lost_tracks():
    def line(frame, hat_track, predicate):
        near, far = window("a", frame).reshape(2, 2)
        corners = np.array([[[0.3, 0.3], [0.5, 0.7]], [[0.35, 0.25], [0.45, 0.35]], [[0, 0], [0.1, 1]]])
        boxes = ((corners - near) / (far - near) * 100).reshape(3, 4).tolist()
        rows = zip(("person", "hat", "door"), boxes, (1, hat_track, 9), strict=True)
        objects = [{"label": label, "box": box, "track": track} for label, box, track in rows]
        relations = [{"subject": 0, "predicate": predicate, "object": end} for end in (1, 2)]
        return {"frame": frame, "width": 100, "height": 100, "objects": objects, "relations": relations}

    counts = steadiness("a", [0, 45, 95], [line(0, 2, "wear"), line(45, 2, "wear"), line(95, 3, "hold")])
    assert (counts["relations listed"], counts["changes"]) == (3, 2)
    assert (counts["objects in view"], counts["objects in view, keeping their track"]) == (2, 1)


@pytest.mark.slow
def test_a_clip_ten_times_as_long_takes_no_more_memory(tmp_path):
    def peak(frames):
        path = write_clip(tmp_path / f"{frames}.mp4", walk(frames))
        options = (
            "--plugin",
            stand_in.__file__,
            "--out",
            path.with_suffix(".graphml"),
            "--draw",
            tmp_path / "drawn",
        )
        return processes.dbiased("predict", path, *options, cache=tmp_path / "cache").peak_mb

    peak(1)  # Compiling takes more memory than all that follows.
    short, long = peak(250), peak(2500)
    print(f"{short} MB, and {long} MB")
    assert long <= 1.1 * short
