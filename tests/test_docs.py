"""The docs say what the product does."""

import re
import textwrap

import torch
import torchvision

from oracle.assertions import assert_refused
from oracle.binary import ROOT, run
from oracle.capture import Function


def test_the_operator_tables_are_current():
    tables = run("ops", "--markdown").stdout
    current = (ROOT / "docs" / "operators.md").read_text().endswith(tables)
    assert current, "run `make generate`"


def test_one_run_reports_every_operator_as_the_readme_shows():
    def forward(boxes, scores):  # PyTorch records source lines only in functions of this name.
        return [torchvision.ops.nms(boxes, scores, overlap) for overlap in (0.3, 0.5)], boxes.pinverse()

    model = torch.nn.ModuleDict({"detector": torch.nn.ModuleDict({"postprocess": Function(forward)})})
    model.forward = lambda boxes, scores: model.detector.postprocess(boxes, scores)
    shown = textwrap.dedent(re.search(r"^    error: .*(\n      .*)+", (ROOT / "README.md").read_text(), re.M)[0])
    nms = re.escape(shown).replace(re.escape("model.py:88"), r"test_docs\.py:\d+")
    assert_refused(model, [torch.rand(4, 4), torch.rand(4)], opsets=[9], match=rf"(?s)(?=.*{nms})(?=.*aten::pinverse)")


def anchors(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)}


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./-]+\.\w+|(?=#))(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {file}#{anchor}"
