"""Stands in for MaxText: records what it was given, then crashes if told to."""

import json
import os
import sys

import jax

given = {key[2:].lower(): value for key, value in os.environ.items() if key.startswith("M_")}
given.update(word.split("=", 1) for word in sys.argv[2:])
with open("/tmp/recorded.json", "w") as record:
    json.dump(given, record)
if os.environ.get("CRASH"):
    raise RuntimeError("the trainer crashed")
print("completed step: 0, seconds: 1.0, loss:", float(jax.numpy.ones(2).sum()))
