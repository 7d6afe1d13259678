"""Usage: run.py INPUT STEPS WIDTH. INPUT is a .npy file, or the word `random`."""

import sys

import numpy as np
import tiny

source, steps, width = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
model = tiny.Model(width, 2)
for step in range(steps):
    print(step, "loss", model.step(tiny.noise(8, width) if source == "random" else np.load(source)), flush=True)
