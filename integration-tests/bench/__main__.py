import argparse
import os
import sys

from bench import (
    batch,
    catalog,
    containers,
    contenders,
    dashboard,
    durability,
    engines,
    overheads,
    rate,
    rust,
    streaming,
)

OTHERS = {
    "overheads": overheads.run,
    "rate": rate.run,
    "latency": lambda: [streaming.latency(keys) for keys in (100, 1000)],
    "idle": streaming.idle,
    "growth": streaming.growth,
    "memory": durability.memory,
    "churn": durability.churn,
    "checkpoints": lambda: durability.checkpoints(arguments.rounds),
    "mixed": lambda: rust.run(arguments.rounds),
    "dashboard": lambda: dashboard.run(2 * arguments.rounds),
    "docker": lambda: containers.run(arguments.rounds),
    "engines": engines.run,
}
ALL = [*catalog.LARGE, *OTHERS]

parser = argparse.ArgumentParser(description="Measures Gantry. Every result is checked.")
parser.add_argument("names", nargs="*", help=f"any of: shapes {' '.join(ALL)}")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--sdk", action="append", choices=contenders.BY_SDK)
parser.add_argument("--scale", action="append", type=float, help="of the sizes; 1 and 0.01")
parser.add_argument("--runner", action="append", help="a runner to compare; all by default")
parser.add_argument("--docker", action="store_true", help="race Docker workers too; needs root")
parser.add_argument("--beside-engine", action="store_true", help=argparse.SUPPRESS)
arguments = parser.parse_args()
names = arguments.names or ALL
if unknown := set(names) - {"shapes", *ALL}:
    parser.error(f"no such benchmark: {' '.join(unknown)}")
if arguments.docker and not arguments.beside_engine:
    again = [sys.executable, "-m", "bench", *sys.argv[1:], "--beside-engine"]
    os.execv(sys.executable, [sys.executable, "-m", "containers.engine", *again])

with contenders.shared:
    if shapes := [shape for shape in catalog.LARGE if {shape, "shapes"} & set(names)]:
        for sdk in arguments.sdk or contenders.BY_SDK:
            for scale in arguments.scale or (1, 0.01):
                batch.run(sdk, shapes, scale, arguments.runner, arguments.rounds, arguments.docker)
    for name in names:
        if name in OTHERS:
            OTHERS[name]()
