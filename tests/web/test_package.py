"""The npm package: its unit tests, its lint and its types, and what `npm pack` makes of it."""

import gzip
import json
import tomllib
from pathlib import Path

import pytest

from tests.web.chat import FRAMEWORKS
from tests.web.rig import PACKAGE, ROOT, run

pytestmark = pytest.mark.browser

HERE = Path(__file__).parent


@pytest.fixture
def tool(workspace):
    def tool(name, *arguments, cwd=workspace):
        return run(workspace / "node_modules/.bin" / name, *arguments, cwd=cwd)

    return tool


@pytest.mark.parametrize("file", sorted(HERE.glob("*.test.js")), ids=lambda file: file.name)
def test_the_unit_tests_pass(file):
    report = run("node", "--test", "--test-reporter=tap", file, cwd=HERE)
    assert "# fail 0" in report
    assert "# pass 0" not in report


def test_the_javascript_is_linted_and_formatted(tool):
    examples = [ROOT / "docs/examples" / name for name in FRAMEWORKS]
    folders = [PACKAGE, HERE, HERE.parent / "cases", *examples]
    tool("biome", "ci", "--error-on-warnings", "--colors=off", *folders, cwd=HERE)


def test_the_page_is_strictly_typed(tool):
    """Packing has checked the rest."""
    tool("tsc", "--project", "source/page")


def test_the_bindings_have_one_surface_with_no_stop_or_detach(tool):
    tool("tsc", "--project", "consumers")


def test_rendering_on_a_server_touches_no_browser_global(workspace):
    seen = json.loads(run("node", "consumers/server-side.js", cwd=workspace))
    assert ["ready s true" in html for html in seen["html"]] == [True] * 3
    assert seen["touched"] == []


def test_the_tarball_has_the_modules_and_their_declarations_and_needs_nothing(workspace):
    installed = workspace / "node_modules/midturn"
    modules = [file.stem for file in PACKAGE.glob("*.js")]
    assert {str(file.relative_to(installed)) for file in installed.rglob("*.*")} == {
        "package.json",
        *[f"{name}.js" for name in modules],
        *[f"types/{name}.d.ts" for name in modules],
    }
    manifest = json.loads((installed / "package.json").read_text("utf-8"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert "dependencies" not in manifest
    assert manifest["version"] == project["version"]


def test_all_of_it_is_under_10_kb_minified_and_gzipped(workspace, tool):
    exports = [f'export {{ useAgent as {name} }} from "midturn/{name}";' for name in FRAMEWORKS]
    (workspace / "all.js").write_text("\n".join(['export * from "midturn";', *exports]))
    theirs = "react,vue,svelte,svelte/reactivity,svelte/store"
    tool("rolldown", "all.js", "--minify", "--external", theirs, "--file", "all.min.js")
    bundle = (workspace / "all.min.js").read_bytes()
    assert b"no_active_turn" in bundle
    assert len(gzip.compress(bundle)) < 10_000
