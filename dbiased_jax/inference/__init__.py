"""From a trained model to scored relations: batching, decoding, evaluation and the predictor."""
