"""A scripted OpenAI server on loopback, which streams on both APIs.

    with ModelServer(Reply(calls=[call("start_task", target="spills")]), Reply("Started.")) as server:
        server.configure(monkeypatch, api="responses")  # before the project is opened
        ...
        assert server.requests[1].tool_results[0]["state"] == "awaiting_approval"

Each request takes the next reply. Like the real service, it refuses a history whose calls and results do not pair up.
"""

import json
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mctl.kernels.user_config import config_folder

APIS = ("responses", "chat")
KEY = "sk-test-0123456789abcdefghijklmn"
MODEL = "scripted"


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    fields: dict = field(default_factory=dict)
    """More of the call on the chat API, such as its `id`."""


def call(tool, **arguments):
    """`tool` is a name without its `mission_control_`."""
    return ToolCall(f"mission_control_{tool}", json.dumps(arguments))


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[ToolCall] = ()
    tokens: int | None = 100
    """What the server says that it used; None to say nothing."""
    ending: str = "done"
    """Or `length` (out of tokens), `drop` (the line breaks), `silence` (it ends), `error`, `garbage`, `overflow`."""
    hold: threading.Event | None = None
    """The stream stays open after the text until this is set."""
    reasoning: str = ""
    """Encrypted, as the Responses API sends it. It comes before the text, and again before each call but the first."""
    thought: str = ""
    """Readable reasoning, which the chat API streams as `reasoning_content`."""
    cached: int = 0


@dataclass(frozen=True)
class Refusal:
    status: int
    message: str = "refused"
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    api: str
    body: dict
    authorization: str

    @property
    def items(self):
        return self.body["input" if self.api == "responses" else "messages"]

    @property
    def user_messages(self):
        return [item["content"] for item in self.items if item.get("role") == "user"]

    @property
    def raw_results(self):
        if self.api == "responses":
            return [item["output"] for item in self.items if item.get("type") == "function_call_output"]
        return [item["content"] for item in self.items if item["role"] == "tool"]

    @property
    def tool_results(self):
        return [json.loads(text) for text in self.raw_results]

    def fault(self):
        if self.api == "responses":
            calls = [(x["call_id"], x["arguments"]) for x in self.items if x.get("type") == "function_call"]
            answered = [x["call_id"] for x in self.items if x.get("type") == "function_call_output"]
        else:
            calls = [(c["id"], c["function"]["arguments"]) for x in self.items for c in x.get("tool_calls", ())]
            answered = [x["tool_call_id"] for x in self.items if x["role"] == "tool"]
        if [call_id for call_id, _ in calls] != answered or len(set(answered)) != len(answered):
            return "tool calls and their results do not pair up"
        try:
            for _, arguments in calls:
                json.loads(arguments)
        except ValueError:
            return "a tool call's arguments are not JSON"
        return None


class ModelServer:
    """A step of the script is a Reply, a Refusal, or a function from the Request to one of them."""

    def __init__(self, *script):
        self.script = deque(script)
        self.requests = []
        self.closing = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def add(self, *steps):
        self.script.extend(steps)

    def configure(self, monkeypatch, api="chat", settings="", retries=0):
        """Make this the user's model. `settings` is more TOML, which starts inside [model]."""
        monkeypatch.setenv("OPENAI_BASE_URL", self.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        config_folder().mkdir(parents=True, exist_ok=True)
        text = f'[model]\nname = "{MODEL}"\napi = "{api}"\nretries = {retries}\n{settings}\n'
        (config_folder() / "config.toml").write_text(text)

    def step_for(self, request):
        self.requests.append(request)
        if fault := request.fault():
            return Refusal(400, fault)
        step = self.script.popleft() if self.script else Refusal(500, "the script has run out")
        return step(request) if callable(step) else step


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def end_headers(self):
        self.send_header("Connection", "close")  # Unless it is told, a client may send its next request down this one.
        super().end_headers()

    def do_POST(self):
        owner = self.server.owner
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        api = {"/v1/responses": "responses", "/v1/chat/completions": "chat"}[self.path]
        step = owner.step_for(Request(api, body, self.headers.get("Authorization", "")))
        try:
            if isinstance(step, Refusal):
                self._refuse(step)
            else:
                self._stream(step, (_responses if api == "responses" else _chat)(step, len(owner.requests)))
        except ConnectionError:
            pass  # The client was interrupted.

    def _refuse(self, refusal):
        data = json.dumps({"error": {"message": refusal.message, "type": "error", "code": refusal.code}}).encode()
        self.send_response(refusal.status)
        self.send_header("Content-Type", "application/json")
        for header in refusal.headers.items():
            self.send_header(*header)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, reply, parts):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        text, calls, ending = parts
        self._send(text)
        while reply.hold and not reply.hold.wait(0.01) and not self.server.owner.closing.is_set():
            pass
        self._send(calls)
        broken = {"drop": [], "silence": [], "garbage": ['{"cut'], "error": [{"error": {"message": "overloaded"}}]}
        self._send(broken.get(reply.ending, ending))
        if reply.ending != "drop":
            self.wfile.write(b"0\r\n\r\n")

    def _send(self, events):
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def _pieces(text):
    size = max(8, len(text) // 20)
    return [text[start : start + size] for start in range(0, len(text), size)]


def _chat(reply, serial):
    base = {"id": f"chat_{serial}", "object": "chat.completion.chunk", "created": 0, "model": MODEL}

    def chunk(delta, finish=None):
        return base | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    text = [chunk({"role": "assistant"}), *(chunk({"reasoning_content": piece}) for piece in _pieces(reply.thought))]
    text += (chunk({"content": piece}) for piece in _pieces(reply.text))
    calls = []
    for index, each in enumerate(reply.calls):
        head = {"index": index, "id": f"call_{serial}_{index}", "type": "function", "function": {"name": each.name}}
        rest = ({"index": index, "function": {"arguments": piece}} for piece in _pieces(each.arguments))
        calls += (chunk({"tool_calls": [part]}) for part in (head | each.fields, *rest))
    ending = [chunk({}, "length" if reply.ending == "length" else "tool_calls" if reply.calls else "stop")]
    if reply.tokens is not None:
        usage = {"prompt_tokens": reply.tokens, "completion_tokens": 0, "total_tokens": reply.tokens}
        usage["prompt_tokens_details"] = {"cached_tokens": reply.cached}
        ending.append(base | {"choices": [], "usage": usage})
    return text, calls, [*ending, "[DONE]"]


def _responses(reply, serial):
    base = {"id": f"resp_{serial}", "object": "response", "created_at": 0, "model": MODEL, "output": []}
    output = []

    def item(whole, deltas=(), kind=""):
        place = {"output_index": len(output)}
        output.append(whole)
        return [
            {"type": "response.output_item.added", "item": whole | {"status": "in_progress"}, **place},
            *({"type": f"response.{kind}.delta", "item_id": whole["id"], "delta": each, **place} for each in deltas),
            {"type": "response.output_item.done", "item": whole, **place},
        ]

    text = [{"type": "response.created", "response": base | {"status": "in_progress"}}]
    if reply.reasoning:
        text += item({"type": "reasoning", "id": f"rs_{serial}", "summary": [], "encrypted_content": reply.reasoning})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": content}
        message["phase"] = "commentary" if reply.calls else "final_answer"
        text += item(message, _pieces(reply.text), "output_text")
    calls = []
    for index, each in enumerate(reply.calls):
        if reply.reasoning and index:
            thought = {"type": "reasoning", "id": f"rs_{serial}_{index}", "summary": []}
            calls += item(thought | {"encrypted_content": reply.reasoning})
        ids = {"id": f"fc_{serial}_{index}", "call_id": f"call_{serial}_{index}"}
        whole = {"type": "function_call", "name": each.name, "arguments": each.arguments, **ids}
        calls += item(whole, _pieces(each.arguments), "function_call_arguments")
    status = "incomplete" if reply.ending == "length" else "completed"
    final = base | {"status": status, "output": output}
    if reply.ending == "length":
        final["incomplete_details"] = {"reason": "max_output_tokens"}
    if reply.tokens is not None:
        final["usage"] = {"input_tokens": reply.tokens, "output_tokens": 0, "total_tokens": reply.tokens}
        final["usage"]["input_tokens_details"] = {"cached_tokens": reply.cached}
    if reply.ending == "overflow":
        status = "failed"
        final |= {"status": status, "error": {"code": "context_length_exceeded", "message": "Your input is too big."}}
    return text, calls, [{"type": f"response.{status}", "response": final}]
