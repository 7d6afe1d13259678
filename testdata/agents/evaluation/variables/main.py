import logging
import os

import numpy as np
import tiny

logging.basicConfig(level=logging.INFO)
width, rows = int(os.environ["NET_WIDTH"]), int(os.environ["ROWS"])
model = tiny.Model(width, int(os.environ["NET_DEPTH"]))
source = os.environ.get("INPUT_URI", "/data/input.npy")
for tick in range(int(os.environ.get("TOTAL_TICKS", "1000000"))):
    loss = model.step(tiny.noise(rows, width) if source == "noise:" else np.load(source))
    logging.getLogger("main").info("tick %d done, xent %.4f", tick, loss)
