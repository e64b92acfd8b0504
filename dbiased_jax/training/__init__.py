"""The train step, its loop, and what a run needs before its first step."""
