"""From stored images to batches: sampling, packing and tf.data."""
