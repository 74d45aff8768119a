"""Time lsq_xp beside its peers, check that the answers agree, and print the ratios."""

import argparse
import os
import sys

# These pin OpenBLAS to an older processor, which would slow the peers down.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)


def main():
    import lsq_xp as lx

    from . import accuracy, curves, gradients, linear, robust, scaling, success
    from .race import hold

    suites = {
        "linear": linear,
        "curves": curves,
        "gradients": gradients,
        "robust": robust,
        "scaling": scaling,
        "accuracy": accuracy,
        "success": success,
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)} (default: all)")
    parser.add_argument("-k", default="", metavar="TEXT", help="only races with this in the title")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(suites):
        parser.error(f"there is no suite {unknown.pop()!r}; pass any of {', '.join(suites)}")

    lx.show_config()
    met = []
    for name in args.suites or suites:
        print(f"\n== {name}")
        if hasattr(suites[name], "races"):
            met += [hold(race) for race in suites[name].races() if args.k in race.title]
        else:
            met.append(suites[name].report())
    sys.exit(0 if all(met) else "Some targets were missed.")


main()
