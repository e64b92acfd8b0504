"""Ways of training and decoding predicates. Each is one object, in one file."""
