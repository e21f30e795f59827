"""From a folder with one .cu to a patch, with no model, no editor and at most three approvals."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from mctl.agent.tools.context import Call, ToolContext
from mctl.agent.tools.table import call_tool
from mctl.tui.widgets.text import BAD, GOOD
from support.backends import EmulatedBackend
from support.campaigns import SOURCE
from support.host_nvcc import HOST_NVCC

pytestmark = pytest.mark.slow

KERNEL = SOURCE.partition("int main")[0].replace("#include <cstdio>\n", "")
KERNEL += "void run(float* x, float* y, int n) { scale<<<(n + THREADS - 1) / THREADS, THREADS>>>(x, y, n); }\n"


async def approvals_until(user, condition):
    """Approves whatever is asked, and counts it."""
    controller, approved = user.app.controller, set()
    while not condition():
        shown = controller.campaign  # Each of its steps gets the time of one wait.
        await user.until(lambda shown=shown: condition() or controller.questions or controller.campaign != shown)
        if controller.questions and not condition():
            approved.add(controller.questions[0].id)
            await user.approve()
            await user.until(lambda: not approved & {each.id for each in controller.questions})
    return len(approved)


async def to_the_patch(user, source):
    count = await approvals_until(user, lambda: "A patch is ready" in user.screen)
    await user.sees("-#define THREADS 64", "#chat")
    lines = user.app.screen.query("ChatLog MarkdownFence").last()._highlighted_code.split()
    assert {line.plain[0]: line.spans[0].style for line in lines if line.spans}.items() >= {("+", GOOD), ("-", BAD)}
    assert "#define THREADS 64" in source.read_text()
    return count


async def to_the_files(user, source):
    await user.send("yes")
    count = await approvals_until(user, lambda: "Checked again: your files hold" in user.pane("#chat"))
    assert "#define THREADS 64" not in source.read_text()
    return count


async def test_a_lone_kernel_whose_size_must_be_asked(opened, tmp_path):
    (source := tmp_path / "one.cu").write_text(KERNEL)
    async with opened((160, 48), backend=EmulatedBackend()) as user:
        await user.sees("Kernels here: scale in one.cu", "#chat")
        await user.sees("OPENAI_API_KEY", "#chat")
        await user.send("make it faster, 3 trials")
        await user.sees("What do you run scale with?", "#chat")
        await user.send("about 1000 elements")
        assert await to_the_patch(user, source) + await to_the_files(user, source) <= 3


async def test_a_whole_program_that_has_no_build_file(opened, project, tmp_path, tmp_path_factory, monkeypatch):
    real = shutil.which("nvcc") or next(Path(sys.prefix).glob("lib/*/site-packages/nvidia/cu13/bin/nvcc"))
    nvcc = tmp_path_factory.mktemp("bin") / "nvcc"
    nvcc.write_text(f'#!/bin/sh\nexec {shlex.join(HOST_NVCC)} --no-cubin "$@"\n')
    nvcc.chmod(0o755)
    monkeypatch.setenv("PATH", f"{nvcc.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MCTL_NVCC", str(real))
    (source := tmp_path / "one.cu").write_text(SOURCE)
    async with opened((160, 48), backend=EmulatedBackend()) as user:
        await user.send("make it faster, 3 trials")
        await user.sees("command ./one build nvcc -O3 -arch=native one.cu -o one", "ApprovalCard")
        assert await to_the_patch(user, source) == 1
        await user.until(lambda: user.app.controller.task)
        assert user.app.controller.task.status.task_id == project.campaign().task_ids[0]
        brief = call_tool(ToolContext(project, False), "mission_control_get_rewrite_brief", "{}", Call("a model"))
        assert "__global__ void scale" in brief.markdown
        await user.press("f12", "enter")
        await user.sees("Handoff: measured")
        assert await to_the_files(user, source) == 1
        await user.press("f12")
        await user.sees("The patch has been applied", "#kernels")
        assert "/apply" not in user.pane("#kernels") and "`" not in user.pane("#heading")
        source.write_text(SOURCE)
        await user.until(lambda: not user.app.controller.campaign.is_applied)
