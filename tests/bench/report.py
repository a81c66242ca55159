"""Turns figures into the tables and the chart of docs/performance.md."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from bench.timing import Figures
from oracle.models.catalog import PRETRAINED, PUBLISHED

_SYMBOLIC = ("onnxruntime", "onnx-shape-inference")
# The sets of models that are averaged apart, with their colours in the chart.
_BUILT, _PUBLISHED = "Built", "Published"
_COLOURS = {_BUILT: "#2a7ab0", _PUBLISHED: "#c2410c"}


def set_of(name: str) -> str:
    """Returns the set of a model, or of a file made from it."""
    return _PUBLISHED if name.split("-")[0] in PUBLISHED | PRETRAINED else _BUILT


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
        ("Export, daemon", captured, 50, "export", "daemon", ("default",)),
        ("Export, command", captured, 20, "export", "command", ("default",)),
        ("Export, daemon", older, 5, "export", "daemon", ("older",)),
        ("Export, Python, live", live, 1, "export", "python", ("default live",)),
        ("Export, Python, live", older, None, "export", "python", ("older",)),
        ("Infer, daemon", "the faster symbolic tool", 10, "infer", "daemon", _SYMBOLIC),
        ("Infer, Python by daemon", "the faster symbolic tool", None, "infer", "python", _SYMBOLIC),
        ("Infer, command", "the faster symbolic tool", None, "infer", "command", _SYMBOLIC),
        ("Infer, daemon", "onnx's C++ `infer_shapes`", 1, "infer", "daemon", ("onnx",)),
        ("Infer, daemon", "the same, with its output synced", None, "infer", "daemon", ("onnx, synced",)),
    ]
    found = [
        Comparison(work, beside, target, _ratios(results.get(job, {}), *of)) for work, beside, target, job, *of in rows
    ]
    return [comparison for comparison in found if comparison.ratios]


def _ratios(figures: Figures, ours: str, peers: tuple[str, ...]) -> dict[str, float]:
    best = {name: min((row[peer] for peer in peers if peer in row), default=0) for name, row in figures.items()}
    return {name: theirs / figures[name][ours] for name, theirs in best.items() if theirs}


def markdown(results: dict[str, Figures]) -> str:
    """Returns a table for each part of the results."""
    parts = []
    for models in _COLOURS:
        if summary := [_summary(c, c.of(models)) for c in comparisons(results) if c.of(models)]:
            parts += [
                f"### {models} models",
                _table(["Work", "Beside", "Models", "Faster by", "Worst", "Target"], summary),
            ]
    if figures := results.get("export"):
        nodes = _ratios(figures, "nodes", ("default nodes",))
        most, mean = min(nodes, key=nodes.__getitem__), statistics.geometric_mean(nodes.values())
        parts += [
            "### Export, in milliseconds",
            _times_table(
                figures, ["daemon", "command", "python", "default", "default live", "older", "nodes", "default nodes"]
            ),
            f"opdock writes {1 / mean:.2f} times as many nodes as the default exporter (geometric mean), "
            f"and at most {1 / nodes[most]:.2f} times ({most}).",
        ]
    if figures := results.get("infer"):
        columns = ["nodes", "daemon", "python", "command", *_SYMBOLIC, "onnx", "onnx, synced"]
        parts += ["### Infer, in milliseconds", _times_table(figures, columns)]
    if figures := results.get("weights"):
        rows = [
            [
                name,
                f"{r['bytes'] / 1e9:.1f} GB",
                f"{r['command']:.1f} s",
                f"{r['cp']:.1f} s",
                _times(r["command"] / r["cp"]),
                _megabytes(r["memory"]),
            ]
            for name, r in figures.items()
        ]
        parts += ["### Weights", _table(["Model", "Size", "Export", "`cp` and `sync`", "Ratio", "Memory"], rows)]
    if figures := results.get("scaling"):
        rows = [
            [name, f"{r['small']:.2f} s", f"{r['large']:.2f} s", _times(r["large"] / r["small"])]
            + [
                _megabytes(r["small memory"]),
                _megabytes(r["large memory"]),
                _times(r["large memory"] / r["small memory"]),
            ]
            for name, r in figures.items()
        ]
        parts += [
            "### Growth",
            _table(["Chain", "10,000 nodes", "100,000", "Growth", "Memory", "At 100,000", "Growth"], rows),
        ]
    return "\n\n".join(parts) + "\n"


def _summary(c: Comparison, ratios: dict[str, float]) -> list:
    worst, mean = min(ratios, key=ratios.__getitem__), statistics.geometric_mean(ratios.values())
    target = f"{c.target:g}x{', missed' if mean < c.target else ''}" if c.target else ""
    return [c.work, c.beside, len(ratios), f"**{_times(mean)}**", f"{_times(ratios[worst])} ({worst})", target]


def _times_table(figures: Figures, columns: list[str]) -> str:
    def cell(row: dict[str, float], column: str) -> str:
        if column not in row:
            return "fails"
        value = row[column] if column.endswith("nodes") else 1000 * row[column]
        return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"

    return _table(["Model", *columns], ([name, *(cell(row, c) for c in columns)] for name, row in figures.items()))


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
