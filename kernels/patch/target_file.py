"""The edits to the target file, which keep its comments and layout."""

import re
import shlex
import tomllib
from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import Array, String

from ...records.base import Configuration, Value, spell
from ...records.errors import InputError
from ..compile.flags import split_flags
from ..cpp.spans import realigned
from ..target.model import PLACE, Target

# Each use of these adds to the others, so a new one replaces none.
_REPEATED = frozenset({"Xptxas", "ptxas-options", "Xcompiler", "compiler-options", "diag-suppress", "diag-warn"})


class TargetText:
    """A target file's text while it is being edited."""

    def __init__(self, text: str) -> None:
        self.old = text
        self._document = tomlkit.parse(text)

    def set_defines(self, values: Configuration) -> None:
        """Gives each -D of `flags` its new value."""
        flags = self._flags()
        for index, entry in enumerate(flags):
            lead = r"^|(?<=-D)|(?<=-D )" if index and flags[index - 1].split()[-1:] == ["-D"] else r"(?<=-D)|(?<=-D )"
            for name, value in values.items():
                pattern = re.compile(rf"""(?:{lead}){name}(?:=("[^"]*"|'[^']*'|[^\s"']*))?(?![\w=(])""")
                if (match := pattern.search(entry)) and (match[1] or "1").strip("\"'") != spell(value):
                    entry = f"{entry[: match.start()]}{name}={shlex.quote(spell(value))}{entry[match.end() :]}"
            self._put(flags, index, entry)

    def add_flags(self, option_set: str) -> None:
        """A flag that is there with another value, such as --maxrregcount, takes the new one."""
        for flag in _grouped(option_set):
            flags = self._flags()
            if flag in _grouped(" ".join(flags)):
                continue
            name, valued, _ = flag.lstrip("-").replace(" ", "=", 1).partition("=")
            same = re.compile(rf"(?<!\S)--?{re.escape(name)}[= ]\S+")
            index = next((at for at, entry in enumerate(flags) if same.search(entry)), None)
            if valued and name not in _REPEATED and len(name) > 1 and index is not None:
                self._put(flags, index, same.sub(flag.replace("\\", r"\\"), flags[index]))
            elif "flags" in self._document:
                self._append_flag(flags, flag)
            else:
                self._add_key(f"flags = {tomlkit.item([flag]).as_string()}")

    def add_missing_flags(self, flags: Iterable[str]) -> None:
        """`flags` are as `split_flags` gives them."""
        for flag in flags:
            if flag not in split_flags(" ".join(self._flags())):
                self.add_flags(shlex.quote(flag))

    def set_key(self, key: str, value: object, within: str = "") -> None:
        """None removes it. What is equal stays as it is written."""
        if within:
            _merge(self._document[within], key, value)
        elif key not in self._document and isinstance(value, str | list) and not _holds_tables(value):
            self._add_key(f"{key} = {tomlkit.item(value).as_string()}")
        else:
            _merge(self._document, key, value)

    def keep_the_benchmark(self, base: Target, gone: Collection[str]) -> None:
        """An end-to-end command that uses a name which the target file loses gets the baseline's values."""
        for key in ("build", "run") if base.file.end_to_end else ():
            if (words := getattr(base.file.end_to_end, key)) and set(gone).intersection(PLACE.findall(" ".join(words))):
                self.set_key(key, base.fill_places(words, base.baseline), within="end_to_end")

    def set_binding(self, name: str, binding: str) -> None:
        self.set_key("bind", {**self._document.unwrap().get("bind", {}), name: binding})

    def rename(self, names: Mapping[str, str]) -> None:
        """Wherever the target file uses a kernel or a tuned name. Files, flags and arguments keep theirs."""
        before, flags = self._document.unwrap(), self._flags()
        word = re.compile(rf"\b({'|'.join(names)})\b|#.*")
        renamed = word.sub(lambda found: names.get(found[0], found[0]), self._document.as_string())
        self._document = tomlkit.parse(renamed)
        if self._flags() != flags:
            self._document["flags"] = flags
        for key in ("source", "include", "check", "end_to_end", "options", "capture", "program"):
            self.set_key(key, before.get(key))
        for key in ("args", "symbols"):
            _keep_names(before.get(key, ()), self._document.get(key, ()))

    def set_baseline(self, values: Configuration, wanted: Collection[str]) -> None:
        """The `wanted` names are added if need be. Others are only kept up to date."""
        table = self._document.get("baseline", {})
        for name, value in values.items():
            if name in table and table[name] != value:
                table[name] = value
        if not (missing := {name: values[name] for name in values if name in wanted and name not in table}):
            return
        if "baseline" not in self._document:
            lines = "".join(_line(name, value) for name, value in missing.items())
            text = self._document.as_string()
            self._document = tomlkit.parse(text + "\n" * (2 - text[-2:].count("\n")) + f"[baseline]\n{lines}")
        elif not self._append_lines(table, missing):
            table.update(missing)

    @property
    def text(self) -> str:
        new = self._document.as_string()
        if tomllib.loads(new) != self._document.unwrap():  # tomlkit can lose a value in an unusual layout.
            fix = "write each list's entries one to a line"
            raise InputError("the target file cannot be edited in its layout", fix)
        return realigned(self.old, new if self.old.endswith("\n") else new.rstrip("\n"))

    def _flags(self) -> Array:
        return self._document.get("flags", tomlkit.array())

    def _put(self, flags: Array, index: int, entry: str) -> None:
        if (old := flags[index]) != entry:
            literal = isinstance(old, String) and old.as_string().startswith("'") and "'" not in entry
            flags[index] = tomlkit.string(entry, literal=literal)

    def _append_flag(self, flags: Array, flag: str) -> None:
        """In a list of several lines, on a line of its own: the last one may end in a comment."""
        if indent := re.search(r"\n([ \t]*)[\"']", flags.as_string()):
            old = flags.as_string()
            entries = re.finditer(r"#.*|(\"(?:\\.|[^\"\\])*\"|'[^']*')([ \t]*,)?", old)
            last = [each for each in entries if each[1]][-1]
            rest, entry = old[last.end() : -1], tomlkit.item(flag).as_string()
            if "\n" in rest:
                comment, _, below = rest.partition("\n")
                new = f"{old[: last.end(1)]},{comment}\n{indent[1]}{entry}{last[2] or ''}\n{below}]"
                self._document = tomlkit.parse(self._document.as_string().replace(old, new, 1))
                return
        flags.append(flag)

    def _add_key(self, line: str) -> None:
        """Beside `source`, where a reader looks for it, and where it cannot fall into a table."""
        text = self._document.as_string()
        anchor = re.search(r"""^[ \t]*["']?source["']?[ \t]*=.*\n(?:[ \t]*kernel[ \t]*=.*\n)?""", text, re.MULTILINE)
        at = anchor.end() if anchor else 0
        self._document = tomlkit.parse(f"{text[:at]}{line}\n{text[at:]}")

    def _append_lines(self, table: Collection[str], values: Configuration) -> bool:
        """After the table's last key: tomlkit would add them below the comment that leads the next table."""
        text = self._document.as_string()
        text += "" if text.endswith("\n") else "\n"
        keys = rf"(?:(?:[ \t]*(?:#.*)?\n)*[ \t]*[\w\"']+[ \t]*=.*\n){{{len(table)}}}"
        if not (match := re.search(rf"^[ \t]*\[[ \t]*baseline[ \t]*\].*\n{keys}", text, re.MULTILINE)):
            return False
        lines = "".join(_line(name, value) for name, value in values.items())
        self._document = tomlkit.parse(text[: match.end()] + lines + text[match.end() :])
        return True


def _holds_tables(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(each, dict) for each in value)


def _keep_names(before: Iterable[Mapping[str, Any]], entries: Iterable[MutableMapping[str, Any]]) -> None:
    """Views, tensor maps and captured data find a buffer by its name."""
    for old, new in zip(before, entries, strict=True):
        for key in old.keys() & {"name", "view", "buffer"}:
            _merge(new, key, old[key])
        _keep_names(old.get("fields", ()), new.get("fields", ()))
        if "tensor_map" in old:
            _keep_names([old["tensor_map"]], [new["tensor_map"]])


def _merge(table: MutableMapping[str, Any], key: str, value: object) -> None:
    old = table.get(key)
    if value is None:
        table.pop(key, None)
    elif isinstance(old, dict) and isinstance(value, dict):
        for name in {**old, **value}:
            _merge(old, name, value.get(name))
    elif isinstance(old, Array) and isinstance(value, list) and _holds_tables(value) and value[: len(old)] == old:
        for each in value[len(old) :]:
            (inline := tomlkit.inline_table()).update(each)
            old.append(inline)
    elif old != value:
        table[key] = value


def _line(name: str, value: Value) -> str:
    return f"{name} = {tomlkit.item(value).as_string()}\n"


def _grouped(text: str) -> Sequence[str]:
    """Each flag with its value, where that is a word of its own."""
    groups: list[list[str]] = []
    for word in shlex.split(text):
        takes_it = groups and len(groups[-1]) == 1 and groups[-1][0].lstrip("-") in _REPEATED
        if not groups or (word.startswith("-") and not takes_it):
            groups.append([])
        groups[-1].append(word)
    return list(map(shlex.join, groups))
