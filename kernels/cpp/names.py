"""C++ names: how to ask a compiler for exactly one kernel, and how to read the names in its output.

Every compile worker imports this, so it uses the standard library alone.
"""

import ctypes
import re

IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*")
NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*|(?<=\.\.\.)[A-Za-z_]\w*")  # Not a member, as `x` is in `grid.x`.
_OVERLOAD = re.compile(r"([^()]*?)\s*\((.*)\)", re.DOTALL)
_HIDDEN_SCOPES = re.compile(r"\(anonymous namespace\)::|_INTERNAL_\w+::|_GLOBAL__N_\w+::")
_STATIC_PREFIX = re.compile(r"__nv_static_\w+?_(?=_Z)")  # With relocatable device code.


def split_overload(kernel: str) -> tuple[str, str | None]:
    """`f<4>(float*, int)` gives `f<4>` and `float*, int`. With no list of types, the second is None."""
    match = _OVERLOAD.fullmatch(kernel.strip())
    return (match[1], match[2]) if match and match[1].count("<") == match[1].count(">") else (kernel.strip(), None)


def has_closure(kernel: str) -> bool:
    """Whether a template argument is the type of a lambda, or another type that no code outside a function can name."""
    return bool(re.search(r"\{lambda\(|\{unnamed type|\)(?: const)?::\w", kernel))


def last_brackets(text: str, opening: str, closing: str) -> tuple[str, str | None]:
    """What stands before the brackets that end the text, and what stands in them."""
    depth = 0
    for index in reversed(range(len(text)) if text.endswith(closing) else ()):
        depth += (text[index] == closing) - (text[index] == opening)
        if depth == 0:
            return text[:index].strip(), text[index + 1 : -1].strip()
    return text, None


def plain_name(symbol: str) -> str:
    """As the source would write it."""
    return _HIDDEN_SCOPES.sub("", demangle(_STATIC_PREFIX.sub("", symbol))).removeprefix("void ")


def address_of(kernel: str) -> str:
    name, types = split_overload(kernel)
    return f"&{name}" if types is None else f"static_cast<void (*)({types})>(&{name})"


def type_of(kernel: str) -> str:
    name, types = split_overload(kernel)
    return f"decltype({name})" if types is None else f"void({types})"


def demangle(name: str) -> str:
    """A name that is not mangled comes back as it is."""
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    if not name.startswith("_Z") or not (address := function(name.encode(), None, None, None)):
        return name
    text = ctypes.string_at(address).decode()
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return text


def split_list(text: str) -> list[str]:
    """At the commas that are outside all brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "<([") - (character in ">)]")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [each.strip() for each in parts if each.strip()]


def kernel_parts(kernel: str) -> tuple[str, str, tuple[str, ...], str | None]:
    """Its qualifier, name, template arguments and types."""
    written, types = split_overload(kernel)
    match = re.match(r"\s*((?:\w*::)*)([\w$]+)\s*(?:<(.*)>)?", written)
    assert match is not None
    return match[1], match[2], tuple(split_list(match[3] or "")), types


AXES = "xyz"
