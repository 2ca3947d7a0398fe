"""Every example and every ```python block runs, and prints what it says it prints."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def programs():
    for page in PAGES:
        blocks = re.findall(
            r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
        )
        for number, code in enumerate(blocks, 1):
            marks = [pytest.mark.model] if re.search(r'"local"|LocalModel\(', code) else []
            yield pytest.param(code, id=f"{page.name}-{number}", marks=marks)
    for example in sorted(ROOT.glob("docs/examples/*.py")):
        yield pytest.param(example.read_text("utf-8"), id=example.name)


@pytest.mark.parametrize("code", list(programs()))
def test_a_program_in_the_docs_runs(code, tmp_path):
    (program := tmp_path / "program.py").write_text(code, "utf-8")
    command = [sys.executable, "-W", "error", program]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    if promised := code.partition("\n# Prints:\n")[2]:
        assert run.stdout == re.sub(r"^# ?", "", promised, flags=re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_on_a_page_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
