import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

from mctl.agent.tools import base
from mctl.agent.tools.context import Call, ToolContext
from mctl.kernels.load.json_schema import target_schema
from mctl.kernels.load.target import read_target
from mctl.records.plan import TaskRequest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_target_in_the_manual_is_read_as_the_manual_says(tmp_path):
    blocks = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/targets.md").read_text(), re.DOTALL)
    (tmp_path / "scale.toml").write_text("\n".join(blocks))
    (tmp_path / "scale.cu").write_text("template <int W> __global__ void scale(const float* x, float* y, int n) {}")
    target = read_target(tmp_path / "scale.toml")
    assert target.baseline == {"WIDTH": 1, "THREADS": 256, "registers": ""}
    assert target.fill_places(target.file.end_to_end.run, target.baseline) == ["./bench", "--threads", "256"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        linked = page.parent / name if name else page
        assert linked.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], link


def test_the_published_schema_is_todays_and_takes_every_target_of_ours():
    schema = json.loads((ROOT / "docs/target.schema.json").read_text())
    assert schema == target_schema(), "renew it with: mctl schema > docs/target.schema.json"
    validator = jsonschema.Draft202012Validator(schema)
    texts = [
        path.read_text() for folder in ("kernels/examples", "benchmarks") for path in (ROOT / folder).rglob("*.toml")
    ]
    for page in ("docs/targets.md", "docs/commands.md", "prompts/target_format.md"):
        texts += re.findall(r"```toml\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[:1]
    for text in texts:
        validator.validate(tomllib.loads(text))
    for old, new in (("float32", "float"), ("role", "rol"), ("[launch]", "[launches]")):
        assert not validator.is_valid(tomllib.loads(texts[-1].replace(old, new)))


def test_every_path_on_the_architecture_page_exists():
    paths = re.findall(r"`([\w/]+(?:/|\.py|\.md))`", (ROOT / "docs/architecture.md").read_text())
    folders = ("", "cli", "tui", "agent", "control", "kernels", "kernels/gpu", "records")
    missing = {path for path in paths if not any((ROOT / folder / path).exists() for folder in folders)}
    assert missing == {"prompts/rewrite_NAME.md"}


def test_the_tool_on_the_architecture_page_works(project):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    names = dict(vars(base))
    exec(next(block for block in blocks if "@tool" in block), names)
    project.run(*project.create(TaskRequest(target="conv2d-h200", trials=3, strategy="random"), "a test"))
    added = names["count_trials"]
    assert added.name == "mission_control_count_trials"
    assert added.run(ToolContext(project, attended=False), added.arguments(), Call("a test")).trials == 3
