"""Has the real Claude Code and Codex each take a loop of rewrites to a patch, through `mctl mcp`. Needs no GPU.

`claude` and `codex` come from PATH. Their model is a script, and the driver is emulated, which needs g++. All of it
runs in a network namespace that has only loopback, with an empty home folder. So no account is used, and nothing leaves
the machine.
"""

import argparse
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Generator, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from family import EMULATED_MCTL

SECONDS = 900
SOURCE = """\
__global__ void third(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i == 0) for (long long t = clock64(); clock64() - t < 2000000;);
    if (i < n) y[i] = x[i] / 3;
}
"""
FASTER = "".join(line for line in SOURCE.splitlines(keepends=True) if "clock64" not in line)
LAUNCH = "void run(const float* x, float* y, int n) { third<<<(n + 127) / 128, 128>>>(x, y, n); }\n"
TARGET = """\
source = "third.cu"
kernel = "third"
args = [
  { name = "x", dtype = "float32", shape = ["n"] },
  { name = "y", dtype = "float32", shape = ["n"], role = "out" },
  { name = "n", dtype = "int32", value = "n" },
]
shapes = [{ n = 1000 }]
launch = { grid = ["ceil_div(n, 128)"], block = [128] }
"""

Json = dict[str, Any]
Step = tuple[str, Json]


class Script:
    """A script is the model, which calls one tool at a time, and the user, who answers each question in a shell."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.approved: list[str] = []
        self.calls: list[str] = []
        self.outcome = "the client did not reach the end"
        self._environment = environment
        self._steps = self._work()

    def next_step(self, result: str | None) -> Step | None:
        """A client may put words of its own around a result."""
        try:
            given = json.JSONDecoder().raw_decode(result, result.index("{"))[0] if result else None
            step = self._steps.send(given)  # pyright: ignore[reportArgumentType] - None only to start it
        except StopIteration:
            return None
        except (KeyError, ValueError):
            self.outcome = f"after {self.calls[-1]}, the model was given: {result}"
            return None
        self.calls.append(step[0])
        return step

    def _approve(self, result: Json) -> None:
        if (question := result["approval"]) is not None:
            command = [*EMULATED_MCTL, *shlex.split(question["command"])[1:], "--approve", "all"]
            subprocess.run(command, env=self._environment, check=True, capture_output=True)
            self.approved.append(question["title"])

    def _work(self) -> Generator[Step, Json, None]:
        status = yield "start_task", {"target": "third.toml", "rewrites": 5, "minutes": 10}
        while "Submit the next rewrite" not in status["next"] and not status["stop_reason"]:
            self._approve(status)
            status = yield "get_status", {"wait_seconds": 50}
        yield "get_rewrite_brief", {}
        standings = []
        for code in (FASTER.replace("x[i]", "x[j]"), FASTER):
            result = yield "submit_rewrite", {"approach": "no waiting", "code": code}
            while result["rewrite"]["standing"] in ("waiting", "running"):
                result = yield "get_rewrite", {"rewrite": result["rewrite"]["name"]}
            standings.append(result["rewrite"]["standing"])
        yield "finish_rewrites", {"reason": "it is as fast as a copy"}
        verdict = (yield "get_handoff_summary", {})["verdict"]
        applied = yield "apply_champion", {}
        while applied["state"] in ("awaiting_approval", "written") and not applied["recheck"]:
            self._approve(applied)
            if applied["check_task_id"]:
                yield "get_status", {"task_id": applied["check_task_id"], "wait_seconds": 50}
            applied = yield "apply_champion", {"task_id": status["task_id"]}
        self.outcome = ", ".join([*standings, verdict, applied["state"], applied["recheck"]["outcome"]])


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def messages_events(body: Json, script: Script) -> Iterator[Json]:
    """Anthropic's Messages API, which Claude Code speaks. It also asks for titles and the like, with no tools."""
    parts = (
        part for message in body["messages"] if isinstance(message["content"], list) for part in message["content"]
    )
    results = [_text(part["content"]) for part in parts if part["type"] == "tool_result"]
    step = script.next_step(results[-1] if results else None) if body.get("tools") else None
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    if step:
        name = f"mcp__mctl__mission_control_{step[0]}"
        block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "model": body["model"]}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if step else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def responses_events(body: Json, script: Script) -> Iterator[Json]:
    """OpenAI's Responses API, which Codex speaks."""
    results = [_text(item["output"]) for item in body["input"] if item.get("type") == "function_call_output"]
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if step := script.next_step(results[-1] if results else None):
        item = {"type": "function_call", "call_id": f"call_{len(results)}", "namespace": "mcp__mctl"}
        item |= {"name": f"mission_control_{step[0]}", "arguments": json.dumps(step[1])}
    yield {"type": "response.created", "response": {"id": f"resp_{len(results)}"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": f"resp_{len(results)}"}}


def serve(script: Script) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def log_message(self, format: str, *args: object) -> None:
            pass

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            apis = {"/v1/messages": messages_events, "/v1/responses": responses_events}
            if (api := apis.get(self.path.partition("?")[0])) is None:
                self.send_error(404)
                return
            events = list(api(body, script))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write("".join(f"event: {x['type']}\ndata: {json.dumps(x)}\n\n" for x in events).encode())

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def claude(url: str, mctl: list[str]) -> tuple[list[str], dict[str, str]]:
    servers = json.dumps({"mcpServers": {"mctl": {"command": mctl[0], "args": mctl[1:]}}})
    words = ["claude", "-p", "Make third.toml faster.", "--mcp-config", servers, "--allowedTools", "mcp__mctl"]
    return words, {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "none"}


def codex(url: str, mctl: list[str]) -> tuple[list[str], dict[str, str]]:
    settings = {
        "model": "scripted",
        "model_provider": "scripted",
        "model_providers.scripted.name": "scripted",
        "model_providers.scripted.base_url": f"{url}/v1",
        "mcp_servers.mctl.command": mctl[0],
        "mcp_servers.mctl.args": mctl[1:],
        "mcp_servers.mctl.required": True,
        "mcp_servers.mctl.startup_timeout_sec": 120,
        "mcp_servers.mctl.default_tools_approval_mode": "approve",  # Codex's own question. mctl still asks.
    }
    flags = (word for key, value in settings.items() for word in ("-c", f"{key}={json.dumps(value)}"))
    return ["codex", "exec", "--skip-git-repo-check", *flags, "Make third.toml faster."], {}


CLIENTS = {"claude": claude, "codex": codex}


def completes(name: str, home: Path) -> bool:
    (project := home / "project").mkdir()
    (project / "third.cu").write_text(SOURCE + LAUNCH)
    (project / "third.toml").write_text(TARGET)
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    server = serve(script := Script(environment))
    mctl = [*EMULATED_MCTL, "mcp", "--project", str(project)]
    words, variables = CLIENTS[name](f"http://127.0.0.1:{server.server_port}", mctl)

    def run(*command: str) -> subprocess.CompletedProcess[str]:
        options = {"cwd": project, "env": environment | variables, "stdin": subprocess.DEVNULL, "timeout": SECONDS}
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    done = run(*words)
    server.shutdown()
    is_patched = "clock64" not in (project / "third.cu").read_text()
    passed = is_patched and len(script.approved) == 2 and script.outcome == "failed, promoted, improved, written, same"
    print(f"{run(name, '--version').stdout.strip()}: {'completed' if passed else 'FAILED'} ({script.outcome})")
    print(f"  calls: {' '.join(script.calls)}\n  approvals: {'; '.join(script.approved)}", flush=True)
    if not passed:
        print(done.stdout[-2000:], done.stderr[-2000:], sep="\n", file=sys.stderr)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clients", nargs="*", metavar="CLIENT", help="claude or codex. Default: both.")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = arguments.clients or list(CLIENTS)
    if missing := [each for each in names if each not in CLIENTS or not shutil.which(each)]:
        sys.exit(f"{missing[0]} is not a client on PATH. Install @anthropic-ai/claude-code and @openai/codex with npm.")
    if not arguments.inside:
        as_root = ["--map-root-user"] if os.geteuid() else []
        os.execvp("unshare", ["unshare", "--net", *as_root, sys.executable, __file__, "--inside", *names])
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        sys.exit(f"this namespace has {', '.join(interfaces)}, and no client runs where there is more than loopback")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    results = []
    for name in names:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
            results.append(completes(name, Path(home)))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
