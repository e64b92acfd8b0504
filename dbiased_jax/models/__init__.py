"""The networks: encoders behind one interface, pair features and the dual-biased head."""
