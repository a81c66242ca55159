"""The docs say what the product does."""

import re
import subprocess
from pathlib import Path

from oracle.binary import opdock

ROOT = Path(__file__).resolve().parents[1]


def test_the_operator_tables_are_current():
    tables = subprocess.run([opdock(), "ops", "--markdown"], check=True, capture_output=True, text=True).stdout
    current = (ROOT / "docs" / "operators.md").read_text().endswith(tables)
    assert current, "run `make generate`"


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([\w./-]+\.\w+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
