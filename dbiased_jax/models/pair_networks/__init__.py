"""Networks that turn two objects and their union feature into what the predicate head reads."""
