"""One classifier, with the class weights that the config names or with none: the paper's baselines."""

from dbiased_jax.methods.base import METHODS, Method

PLAIN_DECODING = {"evaluate.decoding": None, "evaluate.balance": None, "evaluate.auto_balance": False}


@METHODS.register("single")
class Single(Method):
    promises = PLAIN_DECODING | {"evaluate.join": False}
