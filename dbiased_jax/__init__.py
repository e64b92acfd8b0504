"""Scene graph generation with the dual-biased predicate predictor DBiased-P."""
