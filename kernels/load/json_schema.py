"""The target file's JSON Schema, for editors. It holds what each key may be; only `mctl plan` checks them together."""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from ..command.schema import CommandFile
from ..pytorch.schema import PyTorchFile
from ..target.schema import TargetFile

_ABOUT = {
    "source": "A .cu, .cuh, .ptx, or Triton or TileLang .py file, relative to this one",
    "kernel": "A name, a template-id such as f<BM, BN>, an overload such as f(float*, int), or a mangled name",
    "compiler": "auto picks nvcc for a source with host code",
    "python": "The interpreter whose Triton, TileLang or PyTorch is used, as a path from this file",
    "compile_commands": "Take flags and header folders from your build: true to find it, or a compile_commands.json",
    "include": "Header folders",
    "link": "Further sources whose device code the kernel calls, as with separable compilation",
    "flags": "Compiler options",
    "restrictions": "Expressions that a configuration must satisfy, on every shape",
    "domain": "Conditions on the sizes that hold whenever your program runs. No other size is probed",
    "flops": "The operations of one launch",
    "bytes": "The bytes that one launch must move",
    "capture": 'The folder of the data that was copied from your program, for init = "captured"',
    "args": "One for each kernel argument, in order",
    "symbols": "The __constant__ or __device__ variables that the kernel reads or writes",
    "workspace": "The __device__ variables that the kernel writes for its own use, and that are not compared",
    "shapes": "Named sizes. Each is checked, and timed unless it has timed = false",
    "params": "What may vary: a list of values, or { min, max, step }",
    "derived": "Named expressions",
    "baseline": "What you ship today",
    "also_shipped": "Further configurations that you ship, such as a table's. A gain counts only over them too",
    "options": "Sets of compiler options to search",
    "bind": "How a name reaches the source, where the automatic choice is wrong",
    "launch": "One launch, or a sequence that is timed as one",
    "check": "The reference and the tolerances. The default is the baseline's own output",
    "controls": "A pass over CompileIQ's compiler controls",
    "end_to_end": "Your own benchmark, which can veto a finalist",
    "program": "Your own program, on which a patch is proven before it is written",
    "command": "In place of a kernel: tune through the repository's own build and benchmark",
    "pytorch": "In place of a kernel: a PyTorch function or module, which is timed whole",
    "budget": "The task's limits",
}


class _ForToml(GenerateJsonSchema):
    """TOML has no null, and a title or a default would only repeat the manual."""

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:  # noqa: ANN401 - pydantic-core's own type
        return self.generate_inner(schema["schema"])

    default_schema = nullable_schema

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def target_schema() -> dict[str, Any]:
    schema = TypeAdapter(TargetFile | CommandFile | PyTorchFile).json_schema(schema_generator=_ForToml)
    tables = schema["$defs"]
    for name in tables.keys() - {"Argument"}:  # The others are described by the keys that hold them.
        tables[name].pop("description", None)
    for name in ("TargetFile", "CommandFile", "PyTorchFile"):
        for key, described in tables[name]["properties"].items():
            described["description"] = _ABOUT[key]
    tables["TargetFile"]["required"].remove("kernel")  # A sequence may name its kernels itself.
    tables["LaunchTable"]["required"].remove("block")
    tables["LaunchTable"]["properties"]["block"]["description"] = "Required, except for Triton, which chooses it"
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "mctl target file", **schema}
