"""The launches that TileLang's lowered host code would make. That code is read, and never run."""

# pyright: reportMissingImports=false, reportAttributeAccessIssue=false

import math
from collections.abc import Iterator, Sequence

from tilelang import tvm

from ...compile.messages import Fields
from ...dtypes import DTYPES
from .signature import Given, Node

MAX_LAUNCHES = 256
_DESCRIPTOR = "__tvm_tensormap_create_tiled"
_SHARED = "tirx.use_dyn_shared_memory"
_REFUSED = {
    "tirx.use_cooperative_launch": "a cooperative grid",
    "use_cooperative_groups": "a cooperative grid",
    "has_cuda_pdl_sync": "a programmatic dependent launch (PDL)",
    "tirx.use_programtic_dependent_launch": "a programmatic dependent launch (PDL)",
    "__tvm_tensormap_create_im2col": "a kernel with an im2col descriptor",
    "__tvm_cuda_stream_set_access_policy_window": "a kernel that pins data in L2",
}


def steps_of(lowered: Node, given: Given) -> tuple[list[str], list[Fields]]:
    """The kernels' names, and the launches. Each has a TileStep's fields, and its `entry` is a name's place."""
    (host,) = lowered.host_mod.functions.values()
    scopes: list[Node] = []
    tvm.tirx.stmt_functor.post_order_visit(
        host.body, lambda each: scopes.append(each) if getattr(each, "attr_key", None) == "compute_scope" else None
    )
    reader = _Reader({name.name_hint: each for name, each in lowered.device_mod.functions.items()}, given)
    steps: list[Fields] = []
    for step in (step for scope in scopes for step in reader.follow(scope.body)):
        if len(steps) == MAX_LAUNCHES:
            raise NotImplementedError(f"a program of over {MAX_LAUNCHES} launches cannot be run")
        steps.append(step)
    if not steps:
        raise ValueError("the program launches no kernel")
    return reader.names, steps


class _Reader:
    def __init__(self, kernels: dict[str, Node], given: Given) -> None:
        self._kernels = kernels
        self._given = given
        self._own: dict[Node, str | Fields] = {}
        self._allocated: dict[str, Fields] = {}
        # The profiler looks at the first, so they are in the order of their making.
        self.names = sorted(kernels, key=lambda name: (len(name), name))

    def follow(self, statement: Node) -> Iterator[Fields]:
        given = self._given
        match type(statement).__name__:
            case "SeqStmt":
                for each in statement.seq:
                    yield from self.follow(each)
            case "AttrStmt":
                yield from self.follow(statement.body)
            case "For":
                start = given.whole(statement.min)
                step = given.whole(statement.step) if statement.step is not None else 1
                for index in range(start, start + given.whole(statement.extent), step):
                    given.numbers[statement.loop_var.name] = index
                    yield from self.follow(statement.body)
            case "IfThenElse":
                taken = statement.then_case if given.number(statement.condition) else statement.else_case
                yield from self.follow(taken) if taken is not None else ()
            case "AssertStmt":
                if not given.number(statement.condition):
                    raise ValueError(f"the program asserts `{statement.condition}`, which this shape breaks")
            case "Bind":
                if str(statement.var.dtype) != "handle":
                    given.numbers[statement.var.name] = given.number(statement.value)
            case "AllocBuffer":
                self._allocate(statement.buffer)
            case "Evaluate" if isinstance(statement.value, tvm.tirx.Call):
                yield from self._call(*statement.value.args)
            case "Evaluate" | "DeclBuffer":
                pass
            case other:
                raise NotImplementedError(f"host code between the kernels ({other}) cannot be run")

    def _allocate(self, buffer: Node) -> None:
        """Its type chooses its poison. One that we do not have is counted in bytes."""
        self._own[buffer.data] = name = f"TileLang's {buffer.name} ({len(self._own) + 1})"
        dtype = DTYPES.get(str(buffer.dtype), DTYPES["uint8"])
        bits = math.prod(map(self._given.whole, buffer.shape)) * buffer.dtype.bits * buffer.dtype.lanes
        self._allocated[name] = {"dtype": dtype.name, "shape": (max(1, -(-bits // (8 * dtype.size))),)}

    def _call(self, function: Node = None, *arguments: Node) -> Iterator[Fields]:
        name = str(getattr(function, "value", function))
        if name in self._kernels:
            yield self._launch(name, arguments)
        elif name == _DESCRIPTOR:
            self._own[arguments[0]] = self._descriptor(*arguments[1:])
        else:
            what = _REFUSED.get(name, f"a program that calls `{name}` on the host")
            raise NotImplementedError(f"{what} cannot be run")

    def _launch(self, name: str, arguments: Sequence[Node]) -> Fields:
        kernel = self._kernels[name]
        tags, count = [str(each) for each in kernel.attrs["tirx.kernel_launch_params"]], len(kernel.params)
        if refused := next((each for each in _REFUSED if each in tags or kernel.attrs.get(each)), None):
            raise NotImplementedError(f"{_REFUSED[refused]} cannot be launched")
        sizes = dict(zip(tags, map(self._given.whole, arguments[count:]), strict=True))

        def three(prefix: str) -> tuple[int, int, int]:
            x, y, z = (sizes.pop(prefix + axis, 1) for axis in "xyz")
            return x, y, z

        cluster = three("tir.cluster_dim_")
        step = {
            "entry": self.names.index(name),
            "grid": three("blockIdx."),
            "block": three("threadIdx."),
            "cluster": cluster if math.prod(cluster) > 1 else None,
            "shared_bytes": sizes.pop(_SHARED, 0),
            "arguments": tuple(map(self._argument, kernel.params, arguments[:count])),
            "scratch": self._allocated,
        }
        if sizes:
            raise NotImplementedError(f"a launch with `{min(sizes)}` cannot be made")
        self._allocated = {}
        return step

    def _argument(self, parameter: Node, value: Node) -> str | Fields:
        if (dtype := str(parameter.dtype)) == "handle":
            return self._handle(value)
        return {"dtype": dtype, "value": self._given.number(value)}

    def _handle(self, value: Node) -> str | Fields:
        if not isinstance(value, tvm.tirx.Var) or not (value in self._own or value.name in self._given.buffers):
            raise NotImplementedError(f"`{value}` is passed to a kernel, and is none of its tensors")
        return self._own.get(value) or self._given.buffers[value.name]

    def _descriptor(self, data_type: Node, rank: Node, address: Node, *rest: Node) -> Fields:
        axes, numbers = self._given.whole(rank), tuple(map(self._given.whole, rest))
        sizes, strides, box, steps = (numbers[part * axes : (part + 1) * axes] for part in range(4))
        interleave, swizzle, l2_promotion, fill = numbers[4 * axes :]
        return {
            "buffer": str(self._handle(address)),
            "data_type": self._given.whole(data_type),
            "sizes": sizes,
            "strides": strides[1:],
            "box": box,
            "steps": steps,
            "interleave": interleave,
            "swizzle": swizzle,
            "l2_promotion": l2_promotion,
            "fill": fill,
        }
