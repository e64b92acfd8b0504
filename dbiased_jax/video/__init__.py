"""Graphs of video: frames from a clip, tracks, smoothing over time, and a drawn video."""
