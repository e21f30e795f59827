"""No decision reads the words of one of our own messages, so any message can be reworded.

Give the record a field (`Unprinted`, if the JSON must not show it), or raise an exception of its own class.
"""

import ast
from pathlib import Path

import pytest

import mctl

ROOT = Path(mctl.__file__).parent
LAYERS = ("agent", "cli", "control", "kernels", "ledger", "records", "search", "system", "tui")
MESSAGES = {"detail", "stop_reason", "problem", "reason", "fix", "what", "why", "risk", "activity", "headline"}
MESSAGES |= {"root_cause", "recommendation", "advice", "note", "warning"}
LISTS = {"warnings", "notes", "next_steps"}
SEARCHES = {"startswith", "endswith", "find", "rfind", "index", "count", "replace", "removeprefix", "removesuffix"}
SEARCHES |= {"split", "rsplit", "partition", "rpartition", "search", "match", "fullmatch", "findall", "finditer", "sub"}
ALLOWED = {
    "ledger/old_messages.py": "old rows have only their words",
    "control/task/trial_summaries.py:failure_kind": "failures that differ only in numbers are alike, in any words",
    "control/reports/next_steps.py:_sentence": "punctuation",
    "control/benches/placement_approval.py:located_question": "it only shortens a sentence that names one card",
    "ledger/connection.py:_explain": "SQLite's words",
    "system/tomlfile.py:read_toml": "tomllib's words",
}


def is_message(node, variables):
    """`variables` are the names that hold a message here."""
    match node:
        case ast.Attribute(attr=name):
            return name in MESSAGES
        case ast.Name(id=name):
            return name in variables
        case ast.Call(func=ast.Name(id="str"), args=[ast.Name(id=name)]):
            return name.endswith("error")
        case ast.Call(func=ast.Attribute(value=text, attr="lower" | "upper" | "strip" | "casefold")):
            return is_message(text, variables)
        case ast.Subscript(value=ast.Attribute(attr="args", value=ast.Name(id="error"))):
            return True
    return False


def has_words(node):
    """A literal or a constant. Comparing one message with another, or cutting it at its end, needs no wording."""
    parts = list(ast.walk(node))
    texts = [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
    return any(text.strip(" .\n") for text in texts) or any(
        isinstance(part, ast.Name) and part.id.isupper() for part in parts
    )


def message_variables(scope):
    found = set(MESSAGES)
    for node in ast.walk(scope):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) | ast.NamedExpr(ast.Name(id=name), value):
                if is_message(value, found):
                    found.add(name)
            case ast.For(ast.Name(id=name), items) | ast.comprehension(ast.Name(id=name), items):
                if isinstance(items, ast.Attribute) and items.attr in LISTS:
                    found.add(name)
    return found


def readings(scope):
    variables = message_variables(scope)
    for node in ast.walk(scope):
        match node:
            case ast.Compare(left, [ast.In() | ast.NotIn()], [right]) if is_message(right, variables):
                yield node
                continue
            case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()], others):
                operands = [left, *others]
            case ast.Call(func=ast.Attribute(value=subject, attr=method), args=arguments) if method in SEARCHES:
                operands = [subject, *arguments]
            case ast.Match(subject=subject) if is_message(subject, variables):
                yield subject
                continue
            case _:
                continue
        messages = [operand for operand in operands if is_message(operand, variables)]
        if messages and any(has_words(operand) for operand in operands if operand not in messages):
            yield node


def test_no_source_compares_or_searches_a_message():
    found, excused = [], set()
    for path in sorted(path for layer in LAYERS for path in (ROOT / layer).rglob("*.py")):
        file, tree = str(path.relative_to(ROOT)), ast.parse(path.read_text())
        for top in tree.body:
            for scope in top.body if isinstance(top, ast.ClassDef) else [top]:
                place = f"{file}:{getattr(scope, 'name', '')}"
                for node in readings(scope):
                    excused |= (excuses := {file, place} & ALLOWED.keys())
                    found += [] if excuses else [f"{place}, line {node.lineno}: {ast.unparse(node)}"]
    assert not found, "\n".join(found)
    assert excused == ALLOWED.keys()


@pytest.mark.parametrize(
    ("code", "is_reading"),
    [
        ('"budget" in task.stop_reason', True),
        ("diagnosis.why in task.stop_reason", True),
        ("trial.detail.startswith(AT_CONFIRMATION)", True),
        ("_WRONG.search(trial.detail)", True),
        ('re.match("CUDA", str(error))', True),
        ("status.activity == DENIED", True),
        ('handoff.headline.lower().startswith("failed")', True),
        ('[w for w in plan.warnings if "sm_count" not in w]', True),
        ('text = error.problem\ntext.replace("launch[0]", "launch")', True),
        ('trial.stage == "confirmation"', False),
        ("obstacle.problem != status.stop_reason", False),
        ('error.problem.partition("\\n")', False),
        ('trial.replace(detail=f"at confirmation: {trial.detail}")', False),
    ],
)
def test_the_guard_knows_a_reading(code, is_reading):
    assert any(readings(ast.parse(code))) == is_reading
