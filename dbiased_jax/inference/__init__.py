"""A trained model's scores for pairs: batching, decoding and evaluation."""
