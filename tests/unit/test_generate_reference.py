"""The generated pages in docs/reference."""

import runpy

from support.helpers import REPOSITORY_ROOT


def test_reference_pages_match_the_source():
    script = runpy.run_path(str(REPOSITORY_ROOT / "scripts" / "generate-reference"))
    for path, content in script["render_pages"]().items():
        assert path.read_text(encoding="utf-8") == content, "stale page: run scripts/generate-reference"
        assert "|  |\n" not in content, f"{path.name}: an option or a result field has no docstring"
