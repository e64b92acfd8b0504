"""The default recipe against the classic one, on any set: `dbiased sweep --config recipes --data DIR`."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    rows = [{"label": "Classic", "variants": "classic"}, {"label": "Default recipe"}]
    return ConfigDict({"base": "base", "seeds": (0, 1, 2), "variants": rows})
