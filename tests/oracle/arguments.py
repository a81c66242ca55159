"""What the command lines of the two sweeps share."""

import argparse

from oracle.verify import Verdict


def sweep_parser(module: str, description: str | None) -> argparse.ArgumentParser:
    """Returns a parser with the options that every sweep takes."""
    parser = argparse.ArgumentParser(f"python -m {module}", description=description)
    parser.add_argument("--opset", type=_integers, default=[11, 18], help="opsets, with commas (default: 11,18)")
    parser.add_argument("--cached-only", action="store_true", help="skip what has not been captured yet")
    parser.add_argument("--no-dims", dest="dims", action="store_false", help="do not check the written dims")
    parser.add_argument("--socket", help="export through the daemon at this socket")
    parser.add_argument("--flag", action="append", default=[], help="pass this to opdock, as in --flag=--contrib")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every case, and causes in full")
    return parser


def export_flags(options: argparse.Namespace) -> list[str]:
    """Returns the flags for `opdock export` that the options ask for."""
    return [*options.flag, *(["--socket", options.socket] if options.socket else [])]


def cause(verdict: Verdict, verbose: bool) -> str:
    """Returns a verdict's detail: in full, or its first lines on one line."""
    if verbose:
        return verdict.detail.replace("\n", "\n    ")
    return " | ".join(line.strip() for line in verdict.detail.splitlines()[:4])[:400]


def _integers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]
