"""Accuracy, drivers, leaks and the cost of training: `python -m benchmarks.quality DATA_FOLDER`.

The folder holds the public data sets that docs/accuracy.md lists, each in its own subfolder.
"""

import argparse
from pathlib import Path

from benchmarks.learning import drivers, public, scale, simulated

PARTS = {
    # First, while this process is small: a child's peak memory starts from its parent's.
    "scale": lambda _: scale.run(),
    "public": public.run,
    "drivers": lambda _: drivers.run(),
    "simulated": lambda _: simulated.run(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="Needed only for the part `public`.")
    parser.add_argument("--only", choices=PARTS, action="append")
    arguments = parser.parse_args()
    parts = arguments.only or list(PARTS)
    if "public" in parts and not (arguments.data and arguments.data.is_dir()):
        parser.error("name the folder of public data, or choose other parts with --only")
    for part in parts:
        print(f"\n## {part}\n", flush=True)
        PARTS[part](arguments.data)


if __name__ == "__main__":
    main()
