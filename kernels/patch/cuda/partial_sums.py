"""Whether a program does nothing with a buffer of partial sums but add them up. A champion keeps only their total."""

from tree_sitter import Node

from ...cpp.arithmetic import conversion
from ...cpp.codebase import Codebase
from ...cpp.dataflow import callees
from ...cpp.declarations import Declaration
from ...cpp.literals import literal_of
from ...cpp.spans import Span
from ...cpp.syntax import LOOPS, ancestors, arguments_of, bare, child, last_name, operator, parts, text, walk
from .cpp_expressions import StaysError

# The libraries' functions are known by their whole names. The project's own are read.
_READ_NOTHING = {"cudaMalloc", "cudaMallocAsync", "cudaMallocManaged", "cudaMallocHost", "cudaHostAlloc", "memset"}
_READ_NOTHING |= {"cudaFree", "cudaFreeAsync", "cudaFreeHost", "free", "cudaMemset", "cudaMemsetAsync"}
_READ_NOTHING |= {"cudaMemPrefetchAsync"}
_COPIES = ("cudaMemcpy", "cudaMemcpyAsync", "memcpy")
_RANGE_SUMS = ("accumulate", "std::accumulate", "std::reduce", "thrust::reduce")
_SAME_BUFFER = ("raw_pointer_cast", "device_pointer_cast", "device_ptr")
_SHUFFLES = ("__shfl_down_sync", "__shfl_xor_sync", "__shfl_sync")


def require_only_summed(code: Codebase, partials: Declaration, launch: Span) -> None:
    """Raises StaysError. `launch` is the one that fills the buffer."""
    _Reader(code, launch).buffer(partials, on_device=False)


class _Reader:
    """Follows the buffer through copies and calls, and on the device each thread's share of the total too."""

    def __init__(self, code: Codebase, launch: Span) -> None:
        self._code, self._launch = code, launch
        self._seen: set[Declaration] = set()

    def _uses(self, variable: Declaration) -> list[Span]:
        if variable in self._seen:
            return []
        self._seen.add(variable)
        return [each for each in self._code.uses(variable) if not self._launch.holds(each)]

    def buffer(self, variable: Declaration, on_device: bool) -> None:
        for use in self._uses(variable):
            if use.macro or not self._is_summed(use, _whole_buffer(use.node), on_device):
                raise _refusal(use)

    def _is_summed(self, use: Span, node: Node, on_device: bool) -> bool:
        if (parent := node.parent) is None:
            return False
        if parent.type == "subscript_expression":
            return self._is_added(use, parent, on_device)
        if parent.type == "field_expression":
            return last_name(parent) == "resize" or (last_name(parent) == "size" and not _is_in_a_result(parent))
        if parent.type == "for_range_loop":
            name = text(next(walk(child(parent, "declarator"), "identifier"), None))
            items = use.source.span(child(parent, "body") or parent).mentions(name)
            return all(_is_totalled(each, _unwrapped(each.node), parent) for each in items)
        if parent.type == "argument_list" and parent.parent and parent.parent.type == "call_expression":
            return self._is_passed_to_a_sum(use, parent.parent, node, on_device)
        if parent.type == "assignment_expression" and child(parent, "left") == node:
            return True
        if parent.type in ("argument_list", "init_declarator"):
            declarator = parent if parent.type == "init_declarator" else parent.parent
            return self._follow_copy(use, child(declarator, "declarator"), on_device)
        return parent.type in ("delete_expression", "sizeof_expression", "unary_expression", "condition_clause")

    def _follow_copy(self, use: Span, destination: Node | None, on_device: bool) -> bool:
        copies = _named(use, destination)
        for each in copies:
            self.buffer(each, on_device)
        return bool(copies)

    def _is_passed_to_a_sum(self, use: Span, call: Node, argument: Node, on_device: bool) -> bool:
        function, given = child(call, "function") or call, arguments_of(call)
        name, position = text(function).replace(" ", ""), given.index(argument)
        if own := self._meant(use, function):
            taken = self._parameters(own, position)
            for callee, parameter in taken:
                self.buffer(parameter, on_device or callee.kind == "kernel")
            return bool(taken) and not any(_divides_by_a_count(callee, parameter) for callee, parameter in taken)
        if name.removeprefix("std::") in _COPIES:
            return position == 0 or self._follow_copy(use, given[0], on_device)
        if name in _RANGE_SUMS:
            listed = [text(each) for each in given]
            listed = listed[1:] if listed[0].startswith(("thrust::device", "thrust::cuda", "std::exec")) else listed
            is_whole = len(listed) > 1 and "+" not in listed[0] and "-" not in listed[1].replace("->", "")
            return is_whole and all("::plus<" in operation for operation in listed[3:])
        return name.removeprefix("std::") in _READ_NOTHING or name == "cub::DeviceReduce::Sum"

    def _parameters(self, named: list[Declaration], position: int) -> list[tuple[Declaration, Declaration]]:
        """Of each definition that the call may mean. Empty if there is none to read."""
        if not named or any(each.kind not in ("function", "kernel") for each in named):
            return []
        defined = [each for each in named if each.body] or [e for e in self._code.declared(named[0].names[0]) if e.body]
        return [
            (callee, local)
            for callee in defined
            for name in callee.parameter_names[position : position + 1]
            for local in callee.locals[name]
            if local.kind == "parameter"
        ]

    def _is_added(self, use: Span, element: Node, on_device: bool) -> bool:
        if on_device:
            return _is_assigned(element) or (_takes_each(use, element) and self._is_share_added(use, element))
        loop = next(ancestors(element, *LOOPS), None)
        if loop is None or not _counts_up(loop, text(child(element, "indices"))[1:-1].strip()):
            return False
        return _is_totalled(use, _unwrapped(element), loop)

    def _share(self, variable: Declaration) -> None:
        """It holds a part of the total, or is an array of such parts."""
        for use in self._uses(variable):
            node = use.node
            while node.parent and node.parent.type == "subscript_expression":
                node = node.parent
            if use.macro or not (_is_assigned(node) or self._is_share_added(use, node)):
                raise _refusal(use)

    def _is_share_added(self, use: Span, node: Node) -> bool:
        """Shares are added, exchanged and kept in local variables, until one place takes the total."""
        node = _unwrapped(node)
        if (parent := node.parent) is None:
            return False
        is_chosen = parent.type == "conditional_expression" and child(parent, "condition") != node
        if is_chosen or (parent.type == "binary_expression" and operator(parent) == "+"):
            return self._is_share_added(use, parent)
        if parent.type == "return_statement":
            return True  # The caller follows the call's value.
        if parent.type == "init_declarator" or (parent.type == "assignment_expression" and operator(parent) in "+="):
            destination = child(parent, "declarator") or child(parent, "left")
            for each in (kept := _named(use, destination, ("variable", "parameter"))):
                if each.kind == "parameter" and destination and destination.type != "identifier":
                    return _is_one_place(destination)
                self._share(each)
            return bool(kept)
        if parent.type == "argument_list" and (call := parent.parent) and (function := child(call, "function")):
            name, given = last_name(function), arguments_of(call)
            for _, parameter in (taken := self._parameters(self._meant(use, function), given.index(node))):
                self._share(parameter)
            if taken or name in _SHUFFLES:
                is_alone = call.parent is not None and call.parent.type == "expression_statement"
                return is_alone or self._is_share_added(use, call)
            if name == "atomicAdd":
                return _is_one_place(given[0])
        stored = next(ancestors(node, "assignment_expression"), None)  # As in `*out = sqrtf(total)`.
        place = child(stored, "left")
        is_result = bool(_named(use, place, ("parameter",)))
        is_set = stored is not None and operator(stored) == "=" and not any(ancestors(stored, *LOOPS))
        return is_set and is_result and place is not None and place.type != "identifier" and _is_one_place(place)

    def _meant(self, use: Span, function: Node) -> list[Declaration]:
        return callees(self._code, last_name(function), use.source.span(function))


def _refusal(use: Span) -> StaysError:
    place = f"{use.path.name}:{use.line}"
    return StaysError(f"{place} is not seen to just add up its partial results, of which only the sum stays the same")


def _named(use: Span, node: Node | None, kinds: tuple[str, ...] = ("variable",)) -> list[Declaration]:
    """The local variable that this declarator or destination names."""
    name = next(walk(_cast_value(node), "identifier"), None)
    return [each for each in use.source.span(name).local if each.kind in kinds] if name else []


def _cast_value(node: Node | None) -> Node | None:
    return cast[1] if node and (cast := conversion(node)) else node


def _unwrapped(node: Node) -> Node:
    """With the brackets and casts round it."""
    while parent := node.parent:
        outer = parent.parent if parent.type == "argument_list" else parent
        if outer is None or not (outer.type == "parenthesized_expression" or conversion(outer)):
            break
        node = outer
    return node


def _whole_buffer(node: Node) -> Node:
    """The largest expression that still stands for the buffer or its end, as `&p`, `v.data()` and `p + g` do."""
    while parent := (node := _unwrapped(node)).parent:
        outer, name = parent.parent, last_name(child(parent.parent, "function"))
        is_method = parent.type == "field_expression" and name in ("data", "get", "begin", "end", "cbegin", "cend")
        is_first = parent.type == "subscript_expression" and text(child(parent, "indices")) == "[0]"
        is_end = operator(parent) == "+" and outer is not None and outer.type == "argument_list"
        is_end = is_end and text(child(outer and outer.parent, "function")) in _RANGE_SUMS
        is_first = is_first and outer is not None and outer.type == "pointer_expression" and operator(outer) == "&"
        if outer and (is_method or is_first or (parent.type == "argument_list" and name in _SAME_BUFFER)):
            node = outer
        elif is_end or (parent.type == "pointer_expression" and operator(parent) == "&"):
            node = parent
        else:
            break
    return node


def _is_assigned(node: Node) -> bool:
    parent = node.parent
    return parent is not None and child(parent, "left") == node and operator(parent) in ("=", "+=")


def _is_one_place(node: Node) -> bool:
    """As `total`, `*out` and `&out[0]` are."""
    indices = (text(each)[1:-1] for each in walk(node, "subscript_argument_list"))
    return all(literal_of(each) is not None for each in indices) and not any(walk(node, "binary_expression"))


def _is_in_a_result(size: Node) -> bool:
    """Whether the number of partial sums does more than bound a loop or a copy."""
    loop, calls = next(ancestors(size, *LOOPS), None), list(ancestors(size, "call_expression"))
    is_a_bound = any(each == child(loop, "condition") for each in ancestors(size))
    return not is_a_bound and not any(
        last_name(child(each, "function")) in {*_COPIES, *_READ_NOTHING} for each in calls
    )


def _takes_each(use: Span, element: Node) -> bool:
    """Whether a thread's place or a loop chooses the element, and only a bound may leave it out."""
    index = child(element, "indices") or element
    is_own = any(not word.local or word.local[0].kind == "variable" for word in use.source.span(index).words)
    branches = ancestors(element, "if_statement", "conditional_expression")
    tests = (each for branch in branches for each in walk(child(branch, "condition"), "binary_expression"))
    is_copied_out = element.parent is not None and bool(_named(use, child(element.parent, "left"), ("parameter",)))
    is_copied_out = is_copied_out and operator(element.parent or element) == "="
    return is_own and not is_copied_out and not any(operator(each) in ("%", "&", ">", ">=") for each in tests)


def _counts_up(loop: Node, index: str) -> bool:
    """Whether it is `for (index = 0; index < count; index++)`."""
    start, test, step = (child(loop, each) for each in ("initializer", "condition", "update"))
    is_from_zero = text(start).replace(" ", "").rstrip(";").endswith(f"{index}=0")
    is_by_one = text(step).replace(" ", "") in (f"{index}++", f"++{index}", f"{index}+=1")
    return is_from_zero and is_by_one and text(child(test, "left")) == index


def _is_totalled(use: Span, term: Node, loop: Node) -> bool:
    """Whether each round of the loop runs `total += term;`, and nothing else in the loop reads that total."""
    added = term.parent
    total, body = child(added, "left"), child(loop, "body")
    if added is None or total is None or operator(added) != "+=" or child(added, "right") != term:
        return False
    statement = added.parent
    if statement is None or body not in (statement, statement.parent):
        return False
    if any(walk(body, "break_statement", "continue_statement", "return_statement")):
        return False
    names = [text(each) for each in walk(bare(total), "identifier")]
    return _is_one_place(total) and all(len(use.source.span(loop).mentions(each)) == 1 for each in names)


def _divides_by_a_count(function: Declaration, partials: Declaration) -> bool:
    """Whether it divides or multiplies by the bound of its loop over the partial sums, as a mean does."""
    loops = (loop for use in function.span.mentions(partials.names[0]) for loop in ancestors(use.node, *LOOPS))
    tests = [child(each, "condition") for each in loops]
    tests = tests or [
        child(each, "condition") for each in walk(function.body, "if_statement", "conditional_expression")
    ]
    counts = {text(each) for test in tests for each in walk(test, "identifier")} & {*function.parameter_names}
    operations = walk(function.body, "binary_expression", "assignment_expression")
    scaled = (each for each in operations if operator(each) in ("/", "/=", "*", "*="))
    return any(text(name) in counts for each in scaled for part in parts(each) for name in walk(part, "identifier"))
