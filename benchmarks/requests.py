"""How many plain requests reach the right action with no model.

python benchmarks/requests.py FILE [--misses]

Each line of FILE is `action<TAB>sentence`. Each sentence opens a new chat with the real bridge, and the first tool or
slash command that the bridge reaches for is its action. Nothing is started. If the bridge asks which kernel, which file
or which sizes, it gets one answer. If it only offers a choice of actions, that is a miss.

The project has `kernels/scale.cu` with its target `kernels/scale.toml` (the parameter is ITEMS), the kernel `axpy` in
`axpy.cu` with no target, the program `./app` from `app.cu`, the script `train.py`, the rewrite `faster.cu`, and the
profiler's reports `run.ncu-rep` and `report.csv`. The examples gemm (BM, BN, BK), rmsnorm, softmax, conv2d and spills
are there too. Each target has had a task, and the latest is on `kernels/scale.toml`.

The actions:

tune         make a kernel or a whole program faster, or lower its registers or spills; also replay a recorded search
plan         say what a search would run and spend, and run nothing
guidance     advise which parameters and compiler flags are worth trying, and run nothing
compare      time the baseline, or one given configuration against it
profile      run a kernel or a program under the profiler
report       read a Nsight Compute report that already exists
status       say how the current task stands
handoff      give an ended task's result: its verdict, winner and speed-up
trials       list the configurations that were tried: the best, or those that failed
diagnose     say why the kernel is slow, or why a pass won or lost
constraints  list what earlier tasks have learned
pause        pause the task
resume       carry on with a paused or stopped task
stop         end the task
brief        give what the author of a rewrite needs to know
submit       try a file of rewritten device code against the champion
rewrites     list the earlier rewrites, and what became of them
apply        put the winner into the user's files
undo         take an applied patch out again
draft        write a target file for a source
format       explain the format of a target file
overview     describe the GPU, the compiler, and the project's targets, examples and tasks
files        list the project's files
search       find text in the project's files
read         show one file
compile      compile a kernel with no launch, for its errors, registers or spills
code         show a kernel's SASS or PTX
lines        profile a kernel by source line
counters     show the profiler's hardware counters
ceilings     give the GPU's measured peak bandwidth and arithmetic rate
help         say what can be asked
nothing      do nothing: a negation, small talk, or something that mctl does not do
"""

import argparse
import asyncio
import json
import os
import tempfile
from contextlib import aclosing
from pathlib import Path

from mctl.agent.bridge import Bridge
from mctl.agent.events import CommandMeant, ToolStarted
from mctl.agent.rules.replies import HELP
from mctl.cli.wiring import open_project
from mctl.control.project.project import Project
from mctl.records.plan import TaskRequest

SCALE = """\
template <int ITEMS>
__global__ void scale(const float* x, float* y, float factor, int n) {
  int first = (blockIdx.x * blockDim.x + threadIdx.x) * ITEMS;
  for (int i = first; i < first + ITEMS && i < n; ++i) y[i] = factor * x[i];
}
"""
FILES = {
    "kernels/scale.cu": SCALE,
    "kernels/scale.toml": """\
source = "scale.cu"
kernel = "scale<ITEMS>"
args = [
  { name = "x", dtype = "float32", shape = ["n"] },
  { name = "y", dtype = "float32", shape = ["n"], role = "out" },
  { name = "factor", dtype = "float32", value = 2.5 },
  { name = "n", dtype = "int32", value = "n" },
]
shapes = [{ n = 4096 }]
params = { ITEMS = [1, 2, 4] }
launch = { grid = ["ceil_div(n, 128 * ITEMS)"], block = [128] }
""",
    "faster.cu": SCALE,
    "axpy.cu": """\
__global__ void axpy(float alpha, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += alpha * x[i];
}
""",
    "app.cu": "__global__ void advect(float* x) { x[threadIdx.x] += 1; }\nint main() { advect<<<1, 32>>>(0); }\n",
    "app": "",
    "train.py": "print('training')\n",
    "run.ncu-rep": "",
    "report.csv": "",
}
ACTIONS: dict[str, str] = {
    "start_task": "tune", "start_campaign": "tune", "plan_task": "plan", "start_comparison": "compare",
    "start_profile": "profile", "read_profile_report": "report", "get_status": "status",
    "get_handoff_summary": "handoff",
    "get_trials": "trials", "get_diagnosis": "diagnose", "list_constraints": "constraints", "pause_task": "pause",
    "resume_task": "resume", "stop_task": "stop", "init": "draft", "get_target_format": "format",
    "get_overview": "overview", "list_files": "files", "search_files": "search", "read_file": "read",
    "compile_candidate": "compile", "get_machine_code": "code", "profile_candidate": "lines",
    "get_ceilings": "ceilings",
}  # fmt: skip
ANSWERS = {"submit": "faster.cu", "report": "run.ncu-rep", "draft": "axpy.cu", "read": "axpy.cu"}


def small_project(folder: Path) -> Project:
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    (folder / "app").chmod(0o755)
    project = open_project(folder)
    for target in ("gemm", "rmsnorm", "softmax", "conv2d", "spills", "kernels/scale.toml"):
        os.close(project.create(TaskRequest(target=target), "the benchmark")[1])
    return project


async def reached(bridge: Bridge, message: str, may_answer: bool = True) -> str:
    """Closing the reply at the start of a call keeps the call from being made."""
    words = ""
    async with aclosing(bridge.reply(message)) as events:
        async for event in events:
            if isinstance(event, ToolStarted):
                tool = str(event.name.removeprefix("mission_control_"))
                given = json.loads(event.arguments)
                is_special = given.get("profile_only") or given.get("counters")
                return ("profile" if "command" in given else "counters") if is_special else ACTIONS.get(tool, tool)
            if isinstance(event, CommandMeant):
                command = str(event.line.split()[0][1:])
                return ACTIONS.get(command, command)
            words += getattr(event, "delta", "")
    if (question := json.loads(bridge.save())["rules"]["question"]) is None:
        return "help" if words == HELP else "nothing"
    if may_answer and question["lacks"] == "subject":
        return await reached(bridge, ANSWERS.get(question["request"]["action"], "1"), False)
    if may_answer and question["lacks"] == "values":
        return await reached(bridge, ", ".join(f"{name}=256" for name in question["blanks"]), False)
    if question["lacks"] in ("subject", "values"):
        return "a second question"
    if question["lacks"] == "consent":  # It has said what it would run on a program.
        return "plan"
    offered: list[str] = [each["action"] for each in question["choices"]]
    return "a choice of " + ", ".join(ACTIONS.get(action, action) for action in offered)


def action_of(project: Project, sentence: str) -> str:
    bridge, before = Bridge(project, "the benchmark"), set(project.folder.iterdir())
    bridge.use_model("none")
    action = asyncio.run(reached(bridge, sentence))
    for drafted in set(project.folder.iterdir()) - before:
        drafted.unlink()
    return action


def is_right(wanted: str, action: str) -> bool:
    """A choice starts nothing, so it is right where nothing was wanted."""
    return action == wanted or (wanted == "nothing" and action.startswith("a choice"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--misses", action="store_true", help="print each sentence that went elsewhere")
    options = parser.parse_args()
    rows = [line.split("\t", 1) for line in options.file.read_text().splitlines() if line.strip()]
    if not rows or any(len(row) != 2 for row in rows):
        parser.error(f"each line of {options.file} must be an action, a tab and a sentence")
    with tempfile.TemporaryDirectory() as folder:
        project = small_project(Path(folder))
        results = [(wanted.strip(), action_of(project, sentence), sentence) for wanted, sentence in rows]
    misses = [each for each in results if not is_right(*each[:2])]
    for wanted, action, sentence in misses if options.misses else ():
        print(f"{wanted} -> {action}: {sentence}")
    offered = sum(action.startswith("a choice") and wanted in action for wanted, action, _ in misses)
    right = len(rows) - len(misses)
    print(f"{right} of {len(rows)} ({right / len(rows):.0%}) reached the right action. {offered} more were offered it.")


if __name__ == "__main__":
    main()
