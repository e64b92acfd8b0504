"""The train step: forward pass, all losses, gradients and update, in one pmap-ed function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from jaxtyping import Array, Float

from dbiased_jax.batch import Batch
from dbiased_jax.jax_runtime import replicate
from dbiased_jax.models.architecture import WordVectors
from dbiased_jax.reductions import DEVICE_AXIS, total
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.weights import Variables, initial_variables
from dbiased_jax.training.objective import Losses, Weighting, make_objective
from dbiased_jax.training.optimizer import learning_rate, make_optimizer, sharpness_aware


class TrainState(NamedTuple):
    variables: Variables
    optimizer: Any


class Clock(NamedTuple):
    """Arguments rather than constants, so that runs of any seed and length share one compiled step."""

    seed: int
    step: int
    """From 0."""
    steps: int
    rate_factor: float = 1.0


Scalars = dict[str, Float[Array, ""]]
TrainStep = Callable[[TrainState, Batch, Clock], tuple[TrainState, Scalars]]


def make_initializer(run: Run, vectors: WordVectors | None = None) -> Callable[[int], TrainState]:
    """A function of the seed."""
    optimizer = make_optimizer(run.config.optimizer)

    def initialize(seed: int) -> TrainState:
        variables = initial_variables(run, seed, vectors)
        return TrainState(variables, optimizer.init(variables["params"]))

    return jax.jit(initialize)


def make_train_step(run: Run, devices: list[Any]) -> TrainStep:
    """The step takes a batch with a device axis, and donates the state."""
    model, objective = run.model(), make_objective(run)
    optimizer = make_optimizer(run.config.optimizer)

    def step(
        state: TrainState, batch: Batch, clock: Clock, weighting: Weighting
    ) -> tuple[TrainState, Scalars]:
        key = jax.random.fold_in(jax.random.key(clock.seed), clock.step)
        key = jax.random.fold_in(key, jax.lax.axis_index(DEVICE_AXIS))

        def local_loss(params: Any) -> tuple[Array, tuple[Losses, Variables]]:
            variables = {**state.variables, "params": params}
            applied: Any = model.apply(variables, batch, True, rngs={"dropout": key}, mutable="averages")
            (scene, relations), averages = applied
            losses = objective(scene, relations, batch, weighting)
            return losses["total"], (losses, averages)

        def differentiate(params: Any) -> tuple[Any, tuple[Losses, Variables]]:
            gradients, (losses, averages) = jax.grad(local_loss, has_aux=True)(params)
            # Each device has divided its sums by the counts of all devices, so the shares simply add up.
            gradients, losses = total((gradients, losses), DEVICE_AXIS)
            return gradients, (losses, averages)

        params = state.variables["params"]
        gradients, (losses, averages) = sharpness_aware(
            differentiate, params, run.config.optimizer.sam_radius
        )
        directions, optimizer_state = optimizer.update(gradients, state.optimizer, params)
        rate = clock.rate_factor * learning_rate(run.config.optimizer, clock.step, clock.steps)
        params = jax.tree.map(lambda value, direction: value - rate * direction, params, directions)
        scalars = {f"loss/{name}": value for name, value in losses.items()}
        scalars |= {"gradient_norm": optax.tree.norm(gradients), "learning_rate": rate}
        return TrainState({**averages, "params": params}, optimizer_state), scalars

    mapped = jax.pmap(
        step, DEVICE_AXIS, in_axes=(None, 0, None, None), out_axes=None, donate_argnums=0, devices=devices
    )
    weighting = replicate(Weighting.of(run), devices)
    return lambda state, batch, clock: mapped(state, batch, clock, weighting)
