import argparse
import json
import pathlib

import numpy as np
import tiny

parser = argparse.ArgumentParser()
parser.add_argument("--dataset", type=pathlib.Path, required=True)
parser.add_argument("--max_steps", type=int, required=True)
args = parser.parse_args()

index = json.loads((args.dataset / "index.json").read_text())
model = tiny.Model(32, 2)
for step in range(args.max_steps):
    rows = np.load(args.dataset / index["shards"][step % len(index["shards"])])
    print(f"step={step} loss={model.step(rows[:8]):.4f}", flush=True)
