"""Reads other people's checkpoints and hub files into the sizes and parameters of our networks."""
