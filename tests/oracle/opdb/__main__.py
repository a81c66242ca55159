"""Exports PyTorch's operator samples and checks them. Exits with 1 if a case is neither right nor refused."""

import re
import sys

from oracle.arguments import cause, export_flags, sweep_parser
from oracle.opdb import peer, refusals
from oracle.opdb.cases import SUITES
from oracle.opdb.sweep import operators, select, summary, sweep
from oracle.verify import RIGHT


def main() -> int:
    parser = sweep_parser("oracle.opdb", __doc__)
    parser.add_argument("--suite", default="core", help=f"suites, with commas: {', '.join(SUITES)} (default: core)")
    parser.add_argument("--op", default="", help="a regex to search for in op_db's names, as in 'flip|roll'")
    parser.add_argument("--aten", default="", help="a regex to search for in a case's targets, as in 'aten::flip$'")
    parser.add_argument("--list", action="store_true", help="print the cases and their targets, and export nothing")
    parser.add_argument("-q", "--quiet", action="store_true", help="print no line for a refused case")
    parser.add_argument("--record", action="store_true", help=f"write the counts of refusals to {refusals.LIST.name}")
    parser.add_argument("--peer", action="store_true", help="list the refusals that torch.onnx.export gets right")
    options = parser.parse_args()
    if options.record and (options.aten or options.flag):
        parser.error("--record counts all of an operator's cases under default settings; drop --aten and --flag")
    suites = options.suite.split(",")
    if unknown := set(suites) - set(SUITES):
        parser.error(f"unknown suite {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    names = [name for name in operators() if re.search(options.op, name)]
    selected = select(suites, names, options.aten, options.cached_only)
    if options.list:
        for case in selected:
            print(f"{case.suite} {case.operator}({case.arguments}) {case.program}: {' '.join(case.targets)}")
        return 0
    results = []
    for result in sweep(selected, options.opset, export_flags(options), options.dims):
        results.append(result)
        if result.failed or options.verbose or (result.verdict.kind != RIGHT and not options.quiet):
            print(f"{result}: {cause(result.verdict, options.verbose)}", flush=True)
    if not results:
        parser.error("no case matches")
    print(summary(results))
    for result in peer.lost(results) if options.peer else ():
        print(f"torch.onnx.export gets right: {result}", flush=True)
    if options.record:
        refusals.record(results)
    return int(any(result.failed for result in results))


if __name__ == "__main__":
    sys.exit(main())
