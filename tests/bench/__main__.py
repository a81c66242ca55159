"""Runs the benchmarks and prints their tables: `python -m bench [PART ...] [OPTION ...]`."""

import argparse
import json
import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench import report
from bench.timing import Figures
from oracle.models.catalog import DEEP, FURTHER, GROUPS, NAMED, PUBLISHED

_ROOT = Path(__file__).resolve().parents[2]
_PARTS = ("export", "fixed", "infer", "convert", "full-size", "weights", "scaling", "run", "llm")
# Architectures that no profile was taken on.
_UNTUNED = ("regnet_y", "roberta", "bart")
# More of those, for inference alone: the default exporter takes minutes over them.
_UNTUNED_DEEP = ("densenet121", *DEEP)


def _measure(part: str, chosen: list[str], jobs: list[str], folder: Path) -> Figures:
    models = [name for given in chosen for name in GROUPS.get(given, [given])]
    if part == "llm":
        from bench import generating

        return generating.measure(chosen, folder)
    if part == "run":
        from bench import running

        return running.measure(models or [*NAMED, *FURTHER], folder)
    if part == "fixed":
        from bench import recording

        return recording.measure(models or [*NAMED, *_UNTUNED, *_UNTUNED_DEEP], folder)
    built = [*NAMED, *_UNTUNED, *(_UNTUNED_DEEP if part == "infer" else ())]
    models = models or (list(PUBLISHED) if part == "full-size" else built)
    files = [f"{name}-{exporter}" for name in models for exporter in ("traced", "dynamo")]
    # Each part imports its own peers, which takes seconds.
    if part == "export":
        from bench import exporting

        return exporting.measure(models, folder)
    if part == "infer":
        from bench import inferring

        return inferring.measure(files, folder)
    if part == "convert":
        from bench import converting

        return converting.measure(files, folder)
    if part in ("full-size", "weights"):
        from bench import weights

        return weights.measure_large(folder) if part == "weights" else weights.measure_published(models, folder)
    from bench import scaling

    return scaling.measure(jobs, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(_PARTS)}; all by default, and none with --record"
    )
    parser.add_argument("--models", type=lambda text: text.split(","), default=[], help="architectures or groups")
    parser.add_argument("--jobs", type=lambda text: text.split(","), default=[], help="the jobs whose scaling is timed")
    parser.add_argument(
        "--record", action="store_true", help="rewrite the summary in docs/performance.md, and its chart"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(_PARTS):
        parser.error(f"there is no part {unknown.pop()}")

    # What is not run keeps its last figures, so a long part can be run a few models at a time.
    saved = _ROOT / "build" / "bench.json"
    results: dict[str, Figures] = json.loads(saved.read_text()) if saved.exists() else {}
    for part in arguments.parts or (() if arguments.record else _PARTS):
        # Each part has a new process. In one that has exported models, onnx's inference takes half as long again.
        with (
            tempfile.TemporaryDirectory(dir=saved.parent) as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process,
        ):
            measured = process.submit(_measure, part, arguments.models, arguments.jobs, Path(folder)).result()
        results[part] = results.get(part, {}) | measured
        saved.write_text(json.dumps(results))
    tables = report.summary(results)
    print(report.rows(results), tables, sep="\n")
    if arguments.record:
        page = _ROOT / "docs" / "performance.md"
        between = r"(?s)(?<=<!-- figures -->\n).*(?=<!-- /figures -->)"
        page.write_text(re.sub(between, lambda _: tables, page.read_text()))
        page.with_suffix(".svg").write_text(report.chart(results))


main()
