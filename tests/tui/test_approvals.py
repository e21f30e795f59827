import shlex

import pytest
from textual import events

from mctl.control.task import grants
from mctl.records.approval import Answer

pytestmark = pytest.mark.slow

TUNE = "/tune spills --objective spill_bytes --trials 3"
SOURCE = 'extern "C" __global__ void fill(float* out) {\n#if N_59 == 59\n  out[0] = X;\n#endif\n}\n'


async def test_case_20_typing_as_a_question_appears_answers_nothing(opened, project, asked_to_write):
    async with opened() as user:
        await user.type("yes, and")
        answer = asked_to_write("a.toml", "x = 1\n")
        await user.sees("Approval needed")
        await user.type(" also")
        await user.until(lambda: user.prompt == "yes, and also")
        await user.press("enter")

        await user.until(lambda: user.prompt == "" and user.app.chat.begun and not user.app.chat.replies)
        await user.press("up")
        await user.until(lambda: user.prompt == "yes, and also")
        assert len(project.questions()) == 1 and not answer.done()


@pytest.mark.parametrize("first", [("ctrl+g",), ("tab",), ("shift+tab",), ("ctrl+g", "right")])
async def test_typing_answers_nothing_wherever_the_focus_was(opened, project, asked_to_write, first):
    async with opened() as user:
        answer = asked_to_write("a.toml", "x = 1\n")
        await user.sees("Approval needed")
        await user.press(*first)
        user.burst("y", "enter", "enter")

        await user.until(lambda: user.app.chat.begun and not user.app.chat.replies)
        await user.send("/approve")
        await user.sees("typing never answers")
        assert len(project.questions()) == 1 and not answer.done()


async def test_a_paste_during_a_review_goes_to_the_prompt(opened, project, asked_to_write):
    async with opened() as user:
        asked_to_write("a.toml", "x = 1\n")
        await user.sees("Approval needed")
        await user.press("ctrl+g")
        user.app.post_message(events.Paste("y\r\x1b[2Jyes\r"))
        await user.until(lambda: user.prompt == "y\n\ufffd[2Jyes\n")
        assert len(project.questions()) == 1


async def test_a_review_does_not_carry_over_to_the_next_question(opened, project, asked_to_write):
    async with opened() as user:
        asked_to_write("first.toml", "x = 1\n")
        await user.sees("Write first.toml")
        second = asked_to_write("second.toml", "x = 2\n")
        await user.sees("(1 of 2)")
        await user.press("ctrl+g")
        project.answer(project.questions()[0], Answer(approved=False, by="someone else"))
        await user.sees("Write second.toml")
        await user.press("enter")
        await user.send("/examples")
        await user.until(lambda: user.app.chat.begun)
        assert len(project.questions()) == 1 and not second.done()


async def test_a_write_shows_its_diff_and_keeps_the_draft_message(opened, project, asked_to_write):
    (project.folder / "a.toml").write_text("x = 0\n")
    async with opened() as user:
        await user.type("half a thought")
        answer = asked_to_write("a.toml", "x = [bold]1\n")
        await user.sees("Approval needed")
        await user.press("ctrl+g")
        for text in ("[Approve once]", "+x = [bold]1", "-x = 0"):
            await user.sees(text)
        assert "Always" not in user.screen
        await user.press("enter")
        await user.until(answer.done)
        assert (project.folder / "a.toml").read_text() == "x = [bold]1\n"
        assert user.prompt == "half a thought"


async def test_case_21_all_of_a_long_command_can_be_read_and_is_what_runs(opened, project):
    flags = [f"-DN_{number}={number}" for number in range(60)] + ["-DLONG_" + "x" * 200]
    (project.folder / "fill.cu").write_text(SOURCE)
    (project.folder / "fill.toml").write_text(f'source = "fill.cu"\nkernel = "fill"\nflags = {flags}\n')
    async with opened() as user:
        await user.send("/tune fill.toml --objective registers")
        await user.sees("more lines")
        (approval,) = project.questions()
        command = shlex.join(approval.question.actions[0].command)
        assert len(command) > 600

        await user.press("ctrl+g")
        await user.sees("[Approve once]")
        body, lines = user.app.query_one("ApprovalCard").body, {}
        async for _ in user.pages(body):
            shown = user.screen.split("\n")[body.region.y : body.region.bottom]
            lines |= {
                body.scroll_offset.y + y: line[body.region.x : body.region.right - 1] for y, line in enumerate(shown)
            }
        assert command.replace(" ", "") in "".join(lines.values()).replace(" ", "")

        await user.press("enter")
        await user.until(project.handoff)
    # X is undefined, and is reached only if the last of the numbered flags got to the compiler.
    assert '"X" is undefined' in project.trials()[0].log
    assert any(approval.digest[:12] in each.why for each in project.decisions())


async def test_always_stands_for_the_project(opened, project):
    async with opened() as user:
        await user.send(TUNE)
        await user.sees("Approval needed")
        await user.press("f2", "right", "right")
        await user.sees("[Always here]")
        await user.press("enter")
        await user.sees("Handoff: spills")
    assert grants.standing(project.folder) == {"compile"}


async def test_leaving_says_that_an_open_question_is_a_no(opened, project):
    async with opened() as user:
        await user.send(TUNE)
        await user.sees("Approval needed")
    assert user.app.controller.exit_notes() == [
        f"Task {project.task().id} (spills) was waiting for an answer, so it is recorded as not approved."
    ]


async def test_the_mouse_takes_one_click_to_review_and_one_to_answer(opened, project, asked_to_write):
    async with opened() as user:
        first = asked_to_write("first.toml", "x = 1\n")
        await user.sees("Write first.toml")
        second = asked_to_write("second.toml", "x = 2\n")
        await user.sees("(1 of 2)")
        await user.pilot.click("#choices", offset=(3, 0))
        await user.sees("[Approve once]")
        assert len(project.questions()) == 2
        await user.pilot.click("#choices", offset=(3, 0))
        await user.until(first.done)
        await user.sees("Write second.toml")
        await user.sees("to review and answer")
        assert first.result().approved and not second.done()
