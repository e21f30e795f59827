"""Inductor's wrapper, which allocates buffers and calls kernels and libraries, as a function of plain torch calls."""

import ast
from collections.abc import Iterator, Sequence

from .generated import Declined, Generated
from .kernel import Kernel

_LIBRARY = {name: f"torch.{name}" for name in ("mm", "bmm", "addmm", "baddbmm", "convolution", "_int_mm", "_scaled_mm")}
_LIBRARY |= {"mm_dtype": "torch.mm", "bmm_dtype": "torch.bmm", "bias_addmm": "bias_addmm"}
_NEEDLESS = {"args.clear", "torch.cuda.set_device", "get_raw_stream", "assert_alignment"}
_NEEDLESS |= {"copy_if_misaligned", "copy_misaligned"}
"""Triton finds the stream itself, and builds a kernel for the alignment of the pointers that it is given."""
_DEVICES = {"empty_strided_cuda": "device", "empty_strided_cpu": "'cpu'"}
UNKNOWN = "Inductor's code has a form that mctl does not know."


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class Wrapper(ast.NodeTransformer):
    """This holds the kernels in the order of their first launches, and the statements of the function."""

    def __init__(self, generated: Generated) -> None:
        self._generated = generated
        self._sources: dict[str, str] = {}
        self._launches: dict[str, list[object]] = {}
        self.kernels: dict[str, Kernel] = {}
        tree = ast.parse(generated.wrapper)
        for statement in tree.body:
            match statement:
                case ast.Assign(
                    targets=[ast.Name(id=name)],
                    value=ast.Call(func=ast.Attribute(attr="triton"), args=[_, ast.Constant(value=str() as source)]),
                ):
                    self._sources[name] = source
                case _:
                    pass
        if not self._sources:
            raise Declined("Inductor made no Triton kernel for the call.")
        match [node.body for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == "call"]:
            case [[ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Name(id="args")), *body]]:
                self.parameters = [ast.unparse(name) for name in names]
            case _:
                raise Declined(UNKNOWN)
        self.body = [self.visit(statement) for statement in self._needed(body)]
        if len(self.parameters) != len(generated.inputs) or not isinstance(self.body[-1], ast.Return):
            raise Declined(UNKNOWN)

    def _needed(self, body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
        """The rewrite's guard checks the inputs, and its caller keeps them alive."""
        for statement in body:
            match statement:
                case ast.With(items=[ast.withitem(context_expr=ast.Call(func=ast.Attribute(attr="_DeviceGuard")))]):
                    yield from self._needed(statement.body)
                case ast.Expr(value=ast.Call() as call) | ast.Assign(value=ast.Call() as call) if self._needless(call):
                    pass
                case ast.Delete(targets=[ast.Name(id=name)]) if name in self.parameters:
                    pass
                case _:
                    yield statement

    def _needless(self, call: ast.Call) -> bool:
        function = ast.unparse(call.func)
        if function.startswith("assert_size_stride"):
            return all(node.id in self.parameters for node in ast.walk(call.args[0]) if isinstance(node, ast.Name))
        return function in _NEEDLESS

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        arguments = [ast.unparse(argument) for argument in node.args]
        match node.func:
            case ast.Attribute(value=ast.Name(id=name), attr="run") if name in self._sources:
                return _expression(self._kernel(name, node).launch(arguments))
            case ast.Attribute(value=ast.Name(id="extern_kernels"), attr=name) if name in _LIBRARY:
                node.func = _expression(_LIBRARY[name])
            case ast.Name(id=name) if name in _DEVICES and len(arguments) == 3:
                shape, strides, dtype = arguments
                return _expression(f"torch.empty_strided({shape}, {strides}, dtype={dtype}, device={_DEVICES[name]})")
            case ast.Name(id="assert_size_stride" | "assert_tensor_metadata"):  # Of what a library returned.
                return _expression(f"assert_size_stride({', '.join(arguments[:3])})")
            case ast.Name(id="device"):
                kinds = [ast.unparse(keyword.value) for keyword in node.keywords if keyword.arg == "type"]
                return _expression("'cpu'" if kinds == ["'cpu'"] else "device")
            case _:
                pass
        return node

    def _kernel(self, name: str, launch: ast.Call) -> Kernel:
        given: list[object] = [each.value if isinstance(each, ast.Constant) else None for each in launch.args]
        config = self._generated.configs.get(name)
        keywords = [keyword.arg for keyword in launch.keywords]
        if config is None or keywords != ["stream"] or self._launches.setdefault(name, given) != given:
            raise Declined(f"mctl cannot tell how Inductor launches its kernel {name}.")
        if name not in self.kernels:
            self.kernels[name] = Kernel(name, f"K{len(self.kernels)}", self._sources[name], config, given)
        return self.kernels[name]
