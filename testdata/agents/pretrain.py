"""Trains a small next-token model on every chip of a slice."""

import argparse
import pathlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

VOCABULARY = 64


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=16, help="size of an embedding")
    parser.add_argument("--rows-per-chip", type=int, default=4, help="examples on each chip in an update")
    parser.add_argument("--updates", type=int, default=100_000, help="how many updates to make")
    parser.add_argument("--corpus", help="folder of tokens")
    parser.add_argument("--random-tokens", action="store_true", help="make tokens up, and read no corpus")
    parser.add_argument("--save-to", help="folder for the final weights")
    return parser.parse_args()


def batches(args: argparse.Namespace, rows: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(jax.process_index())
    tokens = np.arange(VOCABULARY) if args.random_tokens else np.load(f"{args.corpus}/tokens.npy")
    while True:
        yield random.choice(tokens, (rows, 2))


@jax.jit
def update(table: jax.Array, pairs: jax.Array) -> tuple[jax.Array, jax.Array]:
    def loss_of(table: jax.Array) -> jax.Array:
        scores = jax.nn.log_softmax(table[pairs[:, 0]] @ table.T)
        return -jnp.take_along_axis(scores, pairs[:, 1:], axis=1).mean()

    loss, gradient = jax.value_and_grad(loss_of)(table)
    return table - 0.1 * gradient, loss


def main() -> None:
    args = options()
    jax.distributed.initialize()
    mesh = Mesh(np.array(jax.devices()), ("data",))
    whole, by_row = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("data"))
    first = np.random.default_rng(0).normal(0, 0.1, (VOCABULARY, args.width)).astype(np.float32)
    table = jax.make_array_from_process_local_data(whole, first)
    data = batches(args, args.rows_per_chip * jax.local_device_count())
    for number in range(1, args.updates + 1):
        table, loss = update(table, jax.make_array_from_process_local_data(by_row, next(data)))
        print(f"update {number} of {args.updates}: loss {float(loss):.4f}", flush=True)
    if args.save_to and jax.process_index() == 0:
        pathlib.Path(args.save_to).mkdir(parents=True, exist_ok=True)
        np.save(f"{args.save_to}/table.npy", np.asarray(table))


if __name__ == "__main__":
    main()
