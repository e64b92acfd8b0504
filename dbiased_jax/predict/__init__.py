"""The predictor: from photos or boxes to graphs."""
