"""Turns figures into the tables and the chart of docs/performance.md."""

import math
import statistics
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bench.timing import Figures
from oracle.models.catalog import PRETRAINED, PUBLISHED, SPECS

_SYMBOLIC = ("onnxruntime", "onnx-shape-inference")
_SIMPLIFIERS = ("onnxsim", "onnxslim")
# The targets for time beside a copy of the files, for memory on the 5 GB models, and for ten times the nodes.
_BESIDE_COPY, _MOST_MEMORY, _GROWTH = 1.3, 300e6, 12
# No written model is to take longer than this, beside the default exporter's file.
_SLOWEST_RUN = 1.03
# From so many nodes on, inference is to be as fast as onnx's.
_MANY_NODES = 2000
# The sets of models that are averaged apart, with their colours in the chart.
_BUILT, _PUBLISHED = "Built", "Published"
_COLOURS = {_BUILT: "#2a7ab0", _PUBLISHED: "#c2410c"}


def set_of(name: str) -> str:
    """Returns the set of a model, or of a file made from it."""
    return _PUBLISHED if name.split("-")[0] in PUBLISHED | PRETRAINED else _BUILT


def _is_narrow(name: str) -> bool:
    """Tells the transformers that are built from small configurations. The vision models have their full weights."""
    return set_of(name) == _BUILT and SPECS[name].builder != "torchvision_model"


class Comparison(NamedTuple):
    """How many times faster opdock is than the fastest of some peers, for each model that one of them handles."""

    work: str
    beside: str
    target: float | None
    ratios: dict[str, float]

    def of(self, models: str) -> dict[str, float]:
        """Returns the ratios for one set of models."""
        return {name: ratio for name, ratio in self.ratios.items() if set_of(name) == models}


def comparisons(results: dict[str, Figures]) -> list[Comparison]:
    """Lists the comparisons that the results allow."""
    captured, live, older = "`torch.onnx.export`, captured", "`torch.onnx.export`, live", "the older exporter"
    rows = [
        ("Export, daemon, narrow models", captured, 100, "narrow", "daemon", ("default",)),
        ("Export, daemon", captured, None, "export", "daemon", ("default",)),
        ("Export, command", captured, 20, "export", "command", ("default",)),
        ("Export, daemon", older, 5, "export", "daemon", ("older",)),
        ("Export, Python, dynamic sizes", live, 1, "export", "python", ("default live",)),
        ("Export, Python, dynamic sizes", older, None, "export", "python", ("older",)),
        ("Export, Python, fixed sizes, CPU time", older, 1, "fixed", "python", ("older",)),
        ("Infer, daemon", "the faster symbolic tool", 10, "infer", "daemon", _SYMBOLIC),
        ("Infer, Python by daemon", "the faster symbolic tool", None, "infer", "python", _SYMBOLIC),
        ("Infer, command", "the faster symbolic tool", None, "infer", "command", _SYMBOLIC),
        ("Infer, daemon", "onnx's C++ `infer_shapes`", None, "infer", "daemon", ("onnx",)),
        ("Infer, daemon", "the same, with its output synced", None, "infer", "daemon", ("onnx, synced",)),
        (
            f"Infer, daemon, from {_MANY_NODES:,} nodes",
            "onnx's C++ `infer_shapes`",
            1,
            "many nodes",
            "daemon",
            ("onnx",),
        ),
        ("Convert, daemon", "onnxsim", 3, "convert", "daemon", ("onnxsim",)),
        ("Convert, daemon", "onnxslim", 20, "convert", "daemon", ("onnxslim",)),
        ("Convert, command", "the faster of the two", None, "convert", "command", _SIMPLIFIERS),
    ]
    many = {name: row for name, row in results.get("infer", {}).items() if row["nodes"] >= _MANY_NODES}
    narrow = {name: row for name, row in results.get("export", {}).items() if _is_narrow(name)}
    results = results | {"many nodes": many, "narrow": narrow}
    found = [
        Comparison(work, beside, target, _ratios(results.get(job, {}), *of)) for work, beside, target, job, *of in rows
    ]
    return [comparison for comparison in found if comparison.ratios]


def _ratios(figures: Figures, ours: str, peers: tuple[str, ...]) -> dict[str, float]:
    best = {name: min((row[peer] for peer in peers if peer in row), default=0) for name, row in figures.items()}
    return {name: theirs / figures[name][ours] for name, theirs in best.items() if theirs}


def summary(results: dict[str, Figures]) -> str:
    """Returns the tables that docs/performance.md keeps."""
    parts = []
    for models in _COLOURS:
        if lines := [_summary(c, models) for c in comparisons(results) if c.of(models)]:
            parts += [
                f"### {models} models",
                _table(["Work", "Beside", "Models", "Faster by", "Worst", "Target"], lines),
            ]
    for title, header, lines in (
        ("Nodes", ["Work", "Beside", "Models", "Our nodes over theirs", "Worst", "Target"], _node_counts(results)),
        ("Weights", ["Work", "Models", "Time over `cp` and `sync`", "Worst", "Target", "Memory"], _weights(results)),
        (
            "Written models",
            ["Opset", "Models", "Time over the default exporter's file", "Worst", "Target"],
            _runs(results),
        ),
        ("Growth", ["Job", "100,000 nodes take", "Time grows", "Memory", "Memory grows", "Target"], _growth(results)),
    ):
        if lines := list(lines):
            parts += [f"### {title}", _table(header, lines)]
    return "\n\n".join(parts) + "\n"


def _node_counts(results: dict[str, Figures]) -> Iterator[list]:
    better = "the better of onnxsim and onnxslim"
    for work, beside, target, job, ours, peers in (
        ("Export", "`torch.onnx.export`", None, "export", "nodes", ("default",)),
        ("Convert", better, 1, "convert", "nodes", _SIMPLIFIERS),
        ("Convert with `--dim`", better, 1, "convert", "fixed nodes", _SIMPLIFIERS),
    ):
        if ratios := _ratios(results.get(job, {}), ours, tuple(f"{peer} {ours}" for peer in peers)):
            yield [work, beside, *_at_most({name: 1 / ratio for name, ratio in ratios.items()}, target)]


def _weights(results: dict[str, Figures]) -> Iterator[list]:
    for part, models in (("full-size", "published models"), ("weights", "5 GB")):
        for job in ("export", "convert"):
            if found := {n.split(",")[0]: row for n, row in results.get(part, {}).items() if n.endswith(f", {job}")}:
                ratios = {name: row["daemon"] / row["cp"] for name, row in found.items()}
                memory = max(row["memory"] for row in found.values())
                missed = ", missed" * (part == "weights" and memory > _MOST_MEMORY)
                yield [f"{job.title()}, {models}", *_at_most(ratios, _BESIDE_COPY), _megabytes(memory) + missed]


def _runs(results: dict[str, Figures]) -> Iterator[list]:
    """Here the target is for the worst model, and not for the mean."""
    speedups = _ratios(results.get("run", {}), "opdock", ("default",))
    for opset in sorted({name.rsplit("-", 1)[1] for name in speedups}):
        ratios = {name.removesuffix(f"-{opset}"): 1 / x for name, x in speedups.items() if name.endswith(f"-{opset}")}
        yield [opset, *_at_most(ratios, None)[:-1], _target(_SLOWEST_RUN, max(ratios.values()) > _SLOWEST_RUN)]


def _growth(results: dict[str, Figures]) -> Iterator[list]:
    """Gives each job the worst of its chains, column by column."""
    for job in ("export", "infer", "convert"):
        if chains := [row for name, row in results.get("scaling", {}).items() if name.startswith(job)]:
            time, memory = (max(r[f"large{of}"] / r[f"small{of}"] for r in chains) for of in ("", " memory"))
            slowest, largest = (max(r[figure] for r in chains) for figure in ("large", "large memory"))
            target = _target(_GROWTH, max(time, memory) > _GROWTH)
            yield [job.title(), f"{slowest:.1f} s", _times(time), _megabytes(largest), _times(memory), target]


def _at_most(ratios: dict[str, float], target: float | None) -> list:
    worst, mean = max(ratios, key=ratios.__getitem__), statistics.geometric_mean(ratios.values())
    return [len(ratios), f"**{mean:.2f}x**", f"{ratios[worst]:.2f}x ({worst})", _target(target, mean > (target or 0))]


def _target(target: float | None, missed: bool) -> str:
    return f"{target:g}x{', missed' * missed}" if target else ""


def rows(results: dict[str, Figures]) -> str:
    """Returns every figure, in a table for each part."""
    parts = []
    for part, figures in results.items():
        columns = list(dict.fromkeys(column for row in figures.values() for column in row))
        if part == "llm":
            lines = ([name, *(f"{row[c]:.4g}" if c in row else "" for c in columns)] for name, row in figures.items())
            title = "### llm, with the first row of a group in milliseconds and the others' times as multiples of it"
            parts += [title, _table(["Model", *columns], lines)]
            continue
        lines = ([name, *(_cell(row, column) for column in columns)] for name, row in figures.items())
        parts += [f"### {part}, with times in milliseconds", _table(["Model", *columns], lines)]
    return "\n\n".join(parts) + "\n"


def _cell(row: dict[str, float], column: str) -> str:
    if column not in row:
        return "fails"
    if column.endswith(("memory", "bytes")):
        return _megabytes(row[column])
    value = row[column] if column.endswith("nodes") else 1000 * row[column]
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"


def _summary(c: Comparison, models: str) -> list:
    # The disk sets the time in which a published model is written, so its target is in the table of weights.
    ratios, target = c.of(models), c.target if models == _BUILT or c.work.startswith("Infer") else None
    worst, mean = min(ratios, key=ratios.__getitem__), statistics.geometric_mean(ratios.values())
    figures = [len(ratios), f"**{_times(mean)}**", f"{_times(ratios[worst])} ({worst})"]
    return [c.work, c.beside, *figures, _target(target, mean < (target or 0))]


def _table(header: list[str], rows: Iterable[list]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows))


def _times(ratio: float) -> str:
    return f"{ratio:.0f}x" if ratio >= 20 else f"{ratio:.1f}x" if ratio >= 1 else f"{ratio:.2f}x"


def _megabytes(size: float) -> str:
    return f"{size / 1e6:.0f} MB"


def chart(results: dict[str, Figures]) -> str:
    """Draws each comparison as rows of dots, one a model, on a logarithmic axis. A mean is a bar."""
    rows, left, decade, pitch = comparisons(results), 400, 100, 36
    bottom = 20 + pitch * len(rows)

    def x(ratio: float) -> int:
        return round(left + decade * (math.log10(ratio) + 1))

    marks = []
    for ratio in (0.1, 1, 10, 100, 1000):
        marks.append(f'<path d="M{x(ratio)} 10V{bottom}" stroke="{"#555" if ratio == 1 else "#ddd"}"/>')
        marks.append(f'<text x="{x(ratio)}" y="{bottom + 16}" text-anchor="middle">{ratio:g}x</text>')
    for i, c in enumerate(rows):
        y = 30 + pitch * i
        marks.append(
            f'<text x="{left - 15}" y="{y + 4}" text-anchor="end">{c.work} / {c.beside.replace("`", "")}</text>'
        )
        for row, (models, colour) in zip((y - 6, y + 6), _COLOURS.items(), strict=True):
            if ratios := c.of(models).values():
                marks += [f'<circle cx="{x(r)}" cy="{row}" r="3" fill="{colour}" opacity=".5"/>' for r in ratios]
                mean = x(statistics.geometric_mean(ratios))
                marks.append(f'<path d="M{mean} {row - 6}v12" stroke="#000" stroke-width="2"/>')
    sets = " and ".join(f'<tspan fill="{colour}">{models.lower()}</tspan>' for models, colour in _COLOURS.items())
    caption = f"how many times faster opdock is: {sets} models, and their means"
    marks.append(f'<text x="{x(10)}" y="{bottom + 36}" text-anchor="middle">{caption}</text>')
    size = f'width="{x(1000) + 40}" height="{bottom + 48}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *marks, "</svg>", ""])
