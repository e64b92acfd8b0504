"""Timings of the product, as ratios within one run. See docs/performance.md."""
