"""A run folder: everything that a trained model needs, with no tie to the data set or the machine."""
