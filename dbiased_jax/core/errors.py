"""The error that users can act on."""


class InputError(ValueError):
    """A file, option or config is wrong. The message names what, where, and the remedy."""
