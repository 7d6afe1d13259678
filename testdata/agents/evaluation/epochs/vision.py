import argparse

import numpy as np
import tiny

parser = argparse.ArgumentParser()
parser.add_argument("--arch", choices=["nano", "base"], default="base")
parser.add_argument("--images-per-step", type=int, default=8)
parser.add_argument("--epochs", type=int, default=90)
parser.add_argument("--steps-per-epoch", type=int, default=500_000)
parser.add_argument("--images", default="/data/images")
parser.add_argument("--fake-images", action="store_true")
parser.add_argument("--no-validation", action="store_true")
parser.add_argument("--smoke-test", action="store_true", help="a quick run that needs no data")
args = parser.parse_args()
if args.smoke_test:
    args.arch, args.epochs, args.steps_per_epoch, args.fake_images, args.no_validation = "nano", 1, 1, True, True

width, depth = {"nano": (4, 1), "base": (32, 2)}[args.arch]
model = tiny.Model(width, depth)
for epoch in range(args.epochs):
    for step in range(args.steps_per_epoch):
        batch = tiny.noise(args.images_per_step, width) if args.fake_images else np.load(f"{args.images}/{step}.npy")
        print(f"Epoch {epoch} | batch {step} | Loss: {model.step(batch):.5f}", flush=True)
    if not args.no_validation:
        print("validating on", len(np.load(f"{args.images}/validation.npy")), "images")
