"""Class weights, the dual-biased objective and the baselines' losses."""
