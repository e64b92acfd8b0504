"""The TFDS store, its statistics, pair sampling and the tf.data pipeline."""
