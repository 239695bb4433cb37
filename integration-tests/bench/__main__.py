import argparse

from bench import batch, containers, durability, rust, streaming

OTHERS = {
    "latency": lambda: [streaming.latency(keys) for keys in (100, 1000)],
    "idle": streaming.idle,
    "growth": streaming.growth,
    "memory": durability.memory,
    "churn": durability.churn,
    "checkpoints": lambda: durability.checkpoints(arguments.rounds),
    "rust": lambda: rust.run(arguments.rounds),
    "docker": lambda: containers.run(arguments.rounds),
}

parser = argparse.ArgumentParser(description="Measures Gantry. Every result is checked.")
parser.add_argument("names", nargs="*", help=f"any of: {' '.join([*batch.SIZES, *OTHERS])}")
parser.add_argument("--rounds", type=int, default=3)
arguments = parser.parse_args()
names = arguments.names or [*batch.SIZES, *OTHERS]
if unknown := set(names) - {*batch.SIZES, *OTHERS}:
    parser.error(f"no such benchmark: {' '.join(unknown)}")

if shapes := [name for name in names if name in batch.SIZES]:
    batch.run(shapes, arguments.rounds)
for name in names:
    if name in OTHERS:
        OTHERS[name]()
