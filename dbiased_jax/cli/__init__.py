"""The `dbiased` command: one thin module per verb."""
