import argparse

import numpy as np
import tiny

parser = argparse.ArgumentParser()
parser.add_argument("--dim", type=int, default=8)
parser.add_argument("--blocks", type=int, default=1)
parser.add_argument("--heads", type=int, default=4)
parser.add_argument("--rows", type=int, default=4)
parser.add_argument("--temperature", type=float, default=1.0)
parser.add_argument("--num-iterations", type=int, default=10**6)
parser.add_argument("--loader", choices=["shards", "gaussian"], default="shards")
parser.add_argument("--shards")
parser.add_argument("--report-every", type=int, default=100)
args = parser.parse_args()

if args.dim % args.heads:
    raise ValueError(f"dim {args.dim} is not a multiple of heads {args.heads}")
model = tiny.Model(args.dim, args.blocks, args.temperature)
for iteration in range(1, args.num_iterations + 1):
    batch = tiny.noise(args.rows, args.dim) if args.loader == "gaussian" else np.load(f"{args.shards}/{iteration}.npy")
    loss = model.step(batch)
    if iteration % args.report_every == 0:
        print(f"[iter {iteration}] objective={loss:.3f}", flush=True)
