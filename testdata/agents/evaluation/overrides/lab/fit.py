"""Usage: python -m lab.fit CONFIG [section.key=value ...]"""

import json
import os
import pathlib
import sys

import numpy as np
import tiny

config = json.loads(pathlib.Path(sys.argv[1]).read_text())
for override in sys.argv[2:]:
    path, value = override.split("=", 1)
    section, key = path.split(".")
    config[section][key] = type(config[section][key])(value)

net, feed, loop = config["net"], config["feed"], config["loop"]
if loop["tracker"] != "none" and not os.environ.get("TRACKER_TOKEN"):
    raise ConnectionError("the experiment tracker needs TRACKER_TOKEN; set loop.tracker=none to do without")
model = tiny.Model(net["features"], net["stack"])
for step in range(loop["horizon"]):
    batch = tiny.noise(feed["rows"], net["features"]) if feed["kind"] == "mock" else np.load(feed["path"])
    print(json.dumps({"step": step, "train/loss": model.step(batch)}), flush=True)
pathlib.Path(loop["workdir"]).mkdir(parents=True, exist_ok=True)
np.save(f"{loop['workdir']}/final.npy", model.weights)
