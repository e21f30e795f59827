"""Makes a list of tool calls over one MCP connection, so that a person or a model can be the client from a shell.

Each line of CALLS is a tool's name, less `mission_control_`, and then its arguments as JSON. A call that comes back
while its task is still busy with it is followed up to its result. The other options go to `mctl mcp`.
"""

import argparse
import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

from family import EMULATED_MCTL, MCTL
from mcp import Client, StdioServerParameters

Json = dict[str, Any]


def follow_up(tool: str, result: Json) -> tuple[str, Json] | None:
    """The call that brings what this result still lacks. Nobody here can answer a question."""
    if result.get("approval") or "task_id" not in result:
        return None
    task, is_busy = {"task_id": result["task_id"]}, result.get("state") in ("starting", "running", "confirming")
    if tool == "apply_champion":
        return (tool, task) if result["state"] == "written" and not result["recheck"] else None
    if "rewrite" in result:
        standing, has_diagnosis = result["rewrite"]["standing"], result["rewrite"]["diagnosis"]
        is_open = is_busy and (standing in ("waiting", "running") or (standing == "promoted" and not has_diagnosis))
        return ("get_rewrite", task | {"rewrite": result["rewrite"]["name"]}) if is_open else None
    awaits_rewrite = result.get("next", "").startswith("Submit the next rewrite")
    return ("get_status", task | {"wait_seconds": 50}) if is_busy and not awaits_rewrite else None


async def make_calls(lines: list[str], server: list[str]) -> None:
    characters = 0
    async with Client(StdioServerParameters(command=server[0], args=server[1:], env=dict(os.environ))) as client:
        for line in lines:
            name, _, text = line.partition(" ")
            arguments = json.loads(text.strip() or "{}")
            step: tuple[str, Json] | None = name, arguments
            result: Json = {}
            while step:
                result = (await client.call_tool(f"mission_control_{step[0]}", step[1])).structured_content
                step = follow_up(step[0], result) if arguments.get("wait_seconds") != 0 else None
                await asyncio.sleep(0.2 if step else 0)
            characters += len(line) + len(shown := json.dumps(result, ensure_ascii=False))
            print(f">>> {line[:200]}\n{shown}\n", flush=True)
    print(f"{len(lines)} calls, with {characters:,} characters of arguments and results")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("calls", metavar="CALLS", help="A file, or - for standard input.")
    parser.add_argument("--emulated", action="store_true", help="Run the kernels on the host.")
    arguments, options = parser.parse_known_args()
    text = sys.stdin.read() if arguments.calls == "-" else Path(arguments.calls).read_text()
    server = [*(EMULATED_MCTL if arguments.emulated else MCTL), "mcp", *options]
    asyncio.run(make_calls([line.strip() for line in text.splitlines() if line.strip()], server))


if __name__ == "__main__":
    main()
