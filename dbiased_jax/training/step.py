"""The train step: forward pass, all losses, gradients and update, in one pmap-ed function."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import optax
from jaxtyping import Array

from dbiased_jax.core.batch import Batch
from dbiased_jax.core.reductions import DEVICE_AXIS, total
from dbiased_jax.methods.base import Terms
from dbiased_jax.models.blueprint import WordVectors
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import Variables, initial_variables
from dbiased_jax.runtime.replication import replicate
from dbiased_jax.training.loop import Clock, Scalars, TrainState, TrainStep
from dbiased_jax.training.objective import loss_terms
from dbiased_jax.training.optimizer import learning_rate, make_optimizer, sharpness_aware


def make_initializer(run: Run, vectors: WordVectors | None = None) -> Callable[[int], TrainState]:
    """A function of the seed."""
    optimizer = make_optimizer(run.config.optimizer)

    def initialize(seed: int) -> TrainState:
        variables = initial_variables(run, seed, vectors)
        return TrainState(variables, optimizer.init(variables["params"]))

    return jax.jit(initialize)


def make_train_step(run: Run, devices: list[Any]) -> TrainStep:
    """The step takes a batch with a device axis, and donates the state."""
    model, optimizer = run.model(), make_optimizer(run.config.optimizer)
    methods = [each.method for each in run.by_dialect]

    def step(
        state: TrainState, batch: Batch, clock: Clock, arguments: list[dict[str, Any]]
    ) -> tuple[TrainState, Scalars]:
        traced = [dataclasses.replace(each, **own) for each, own in zip(methods, arguments, strict=True)]
        key = jax.random.fold_in(jax.random.key(clock.seed), clock.step)
        key = jax.random.fold_in(key, jax.lax.axis_index(DEVICE_AXIS))

        def local_loss(params: Any) -> tuple[Array, tuple[Terms, Variables]]:
            variables = {**state.variables, "params": params}
            applied: Any = model.apply(variables, batch, True, rngs={"dropout": key}, mutable="averages")
            (scene, relations), averages = applied
            losses = loss_terms(traced, scene, relations, batch)
            return losses["total"], (losses, averages)

        def differentiate(params: Any) -> tuple[Any, tuple[Terms, Variables]]:
            gradients, (losses, averages) = jax.grad(local_loss, has_aux=True)(params)
            # Each device has divided its sums by the counts of all devices, so the shares simply add up.
            gradients, losses = total((gradients, losses))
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
        return TrainState({**state.variables, **averages, "params": params}, optimizer_state), scalars

    mapped = jax.pmap(
        step, DEVICE_AXIS, in_axes=(None, 0, None, None), out_axes=None, donate_argnums=0, devices=devices
    )
    arguments = replicate(
        [{name: getattr(each, name) for name in each.step_arguments} for each in methods], devices
    )
    return lambda state, batch, clock: mapped(state, batch, clock, arguments)
