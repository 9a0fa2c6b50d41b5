#!/usr/bin/env python3
"""Measure the library and the gateway beside their peers. All traffic stays in memory or on loopback.

The first comparison installs the peers into .venv-peers. Every answer is checked, and a wrong one fails the run.
"""

from functools import partial

from measure import chaos, command, load_figures, memory_figures, tuning

MEASUREMENTS = {
    "chat": memory_figures.chat,
    "protocols": memory_figures.protocols,
    "handoff": memory_figures.handoff,
    "encoding": memory_figures.encoding,
    "flat": memory_figures.flat,
    "growth": memory_figures.growth,
    "import": memory_figures.import_time,
    "memory": load_figures.memory,
    "sockets": load_figures.sockets,
    "gateway": load_figures.gateway,
    "scale": load_figures.scale,
    "fairness": load_figures.fairness,
    "configs": tuning.configs,
    "chaos": chaos.chaos,
}


def main() -> None:
    parser = command.parser(__doc__)
    parser.epilog = "measurements:\n" + "\n".join(f"  {name:10} {each.__doc__}" for name, each in MEASUREMENTS.items())
    parser.add_argument("names", nargs="*", metavar="MEASUREMENT", help="which ones to take (default: all)")
    parser.add_argument("--quick", action="store_true", help="small sizes and one round: rough figures only")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.names if name not in MEASUREMENTS]:
        parser.error(f"no measurement {unknown[0]!r}; there are {', '.join(MEASUREMENTS)}")
    options = memory_figures.Options(arguments.config, arguments.quick)
    command.run({name: partial(MEASUREMENTS[name], options) for name in arguments.names or MEASUREMENTS}, arguments)


if __name__ == "__main__":
    main()
