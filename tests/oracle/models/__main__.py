"""Exports whole architectures and checks them. Exits with 1 unless every one is right."""

import sys

from oracle.arguments import cause, export_flags, sweep_parser
from oracle.models.captures import captured, program_path
from oracle.models.catalog import GROUPS, SPECS
from oracle.models.comparison import same_model_outputs
from oracle.verify import RIGHT, judge
from oracle.worker import Worker

_MODEL_SECONDS = 900


def main() -> int:
    parser = sweep_parser("oracle.models", __doc__)
    parser.add_argument("names", nargs="+", metavar="NAME", help=f"any of {', '.join([*GROUPS, *SPECS])}")
    parser.add_argument("--static", action="store_true", help="use the captures with static shapes")
    parser.add_argument("--list", action="store_true", help="print the path of each .pt2, and export nothing")
    options = parser.parse_args()
    names = [name for given in options.names for name in GROUPS.get(given, [given])]
    if unknown := set(names) - set(SPECS):
        parser.error(f"unknown architecture {', '.join(unknown)}; --help lists them")
    if options.cached_only:
        names = [name for name in names if program_path(name, options.static).exists()]
    if options.list:
        for name in names:
            print(name, captured(name, options.static))
        return 0
    right = 0
    with Worker(_MODEL_SECONDS) as worker:
        for name in names:
            program = captured(name, options.static)
            for opset in options.opset:
                verdict = judge(worker, program, opset, export_flags(options), same_model_outputs, options.dims)
                right += verdict.kind == RIGHT
                place = "" if verdict.kind == RIGHT else f" {program}"
                print(f"{verdict.kind} {name}@{opset}{place}: {cause(verdict, options.verbose)}", flush=True)
    total = len(names) * len(options.opset)
    print(f"{right} of {total} right")
    return int(right < total)


if __name__ == "__main__":
    sys.exit(main())
