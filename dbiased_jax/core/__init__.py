"""Graphs, boxes, regions, the batch and errors. It knows no other part."""
