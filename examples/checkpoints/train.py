"""Fits y = 3x + 2 by gradient descent, slowly, with a checkpoint every ten steps."""

import argparse
import json
import random
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    checkpoint = arguments.folder / "checkpoint.json"
    done, slope, offset = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, 0.0, 0.0)
    print(f"starting from step {done}")
    for step in range(done + 1, arguments.steps + 1):
        x = random.Random(step).uniform(-1, 1)
        error = slope * x + offset - (3 * x + 2)
        slope, offset = slope - 0.5 * error * x, offset - 0.5 * error
        time.sleep(0.05)
        if step % 10 == 0:
            # Moved into place, so that a node which dies now leaves the last one whole.
            staged = checkpoint.with_suffix(".new")
            staged.write_text(json.dumps([step, slope, offset]))
            staged.replace(checkpoint)
            print(f"saved step {step}, loss {error**2:.2e}")
    print(f"y = {slope:.2f}x + {offset:.2f}")


if __name__ == "__main__":
    main()
