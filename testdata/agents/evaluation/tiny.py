"""A small residual network, trained on every chip."""

import pathlib

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


class Model:
    def __init__(self, width: int, depth: int, temperature: float = 1.0) -> None:
        self.width, self.depth, self.temperature, self.steps = width, depth, temperature, 0
        self.weights = np.random.default_rng(0).normal(0, 0.1, (depth, width, width)).astype(np.float32)
        self.by_row = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))
        self.gradient = jax.jit(jax.value_and_grad(self.loss))

    def loss(self, weights: jax.Array, batch: jax.Array) -> jax.Array:
        hidden = batch
        for layer in weights:
            hidden += jnp.tanh(hidden @ layer)
        return -jax.nn.log_softmax(hidden / self.temperature)[:, 0].mean()

    def step(self, batch: np.ndarray) -> float:
        """Trains on a batch of shape (rows, width), and returns its loss."""
        loss, gradient = self.gradient(self.weights, jax.device_put(batch.astype(np.float32), self.by_row))
        self.weights -= 0.01 * np.asarray(gradient)
        self.steps += 1
        pathlib.Path("/tmp/tiny-last-step").write_text(f"{self.width} {self.depth} {len(batch)}")
        return float(loss)


def noise(rows: int, width: int) -> np.ndarray:
    return np.random.default_rng().normal(size=(rows, width))
