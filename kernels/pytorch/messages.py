"""What mctl and the judge of a PyTorch target tell each other.

The judge runs in the user's Python, so this module may use only the standard library of Python 3.10.
"""

from dataclasses import dataclass, field
from typing import Literal

Values = dict[str, bool | int | float | str]
Mode = Literal["eager", "compile", "max-autotune"]
MODES: tuple[Mode, ...] = ("eager", "compile", "max-autotune")
COMPILE_MODES: dict[Mode, str] = {"compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}
"""What `torch.compile` is given. With CUDA graphs, the next call would overwrite the outputs of the last."""
Fault = Literal[
    "raised",  # Its code raised an exception, or did not build.
    "crashed",  # Its process ended.
    "hung",
    "out_of_memory",
    "wrong",
    "lower_precision",
    "changed_input",
    "changed_weight",
    "ignores_weights",  # It is wrong once other weights are loaded.
    "kept_result",  # It returns an earlier call's values, or writes over an output that it has returned.
    "lazy_result",  # An output is no plain tensor, or is filled in after the call.
    "other_stream",
    "other_thread",
    "patched",  # It replaced a part of torch, of the timer or of the precision settings.
]


@dataclass(frozen=True)
class Code:
    """Code is one way to compute the problem: the user's own in some mode, or a rewrite."""

    path: str
    """For tracebacks, `__file__`, and the neighbours that it imports. The file there may differ from `text`."""
    text: str
    name: str
    """Of a module's class, which is given the init inputs, or else of a module or a function."""
    keywords: Values = field(default_factory=dict)
    """Added to every call."""
    mode: Mode = "eager"


@dataclass(frozen=True)
class Problem:
    """The problem is the user's code with the functions that make its data. It stays fixed while candidates change."""

    original: Code
    inputs: str
    """The function that returns the arguments of one call. It is given a shape's sizes as keywords."""
    init_inputs: str | None
    shapes: tuple[Values, ...] = ({},)
    rtol: float | None = None
    atol: float | None = None
    tf32: bool | None = None
    """None leaves torch's settings as the user's file and environment make them."""
    training: bool | None = None
    """None leaves a module as it was made."""
    l2: Literal["cold", "warm"] = "cold"


@dataclass(frozen=True)
class TensorType:
    """This is all that a drop-in's guard compares of one tensor."""

    dtype: str
    """Without `torch.`"""
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Call:
    """A call is what the original takes and does on one shape."""

    arguments: tuple[TensorType | bool | int | float | str | None, ...]
    """The leaves of `takes`, as the outputs are those of `returns`."""
    outputs: tuple[TensorType, ...]
    returns: str
    """The form of its result."""
    changed_arguments: tuple[int, ...]
    """The places of those that the original itself writes."""
    least_bytes: int
    """Its inputs, weights and outputs, once each."""
    flops: int
    """Of its matrix products and convolutions."""
    reference: str
    """The type in which the reference is computed, such as `float64`."""
    takes: str = ""
    """The form of its positional arguments and its keywords, as a pair. Empty if each leaf is one of the former."""
    classes: dict[str, str] = field(default_factory=dict)
    """Of the result, by their paths, as "module:name". The module is empty for the user's own file."""
    views: tuple[int, ...] = ()
    """The places of the outputs that share memory with an argument or a weight. A program may write through them."""


@dataclass(frozen=True)
class Facts:
    """The facts are what the judge found when it first ran the original."""

    torch: str
    triton: str
    """Empty if it is not installed."""
    device: str
    """A type of `torch.device`."""
    card: str
    tf32_matmul: bool
    tf32_convolution: bool
    training: bool | None
    """None for a function."""
    weights: dict[str, TensorType]
    """A module's parameters and buffers."""
    changed_weights: tuple[str, ...]
    """Those that the original itself writes, such as running means."""
    calls: tuple[Call, ...]
    """One for each shape."""
    slots: int
    """How many candidates the card's memory can hold at once."""


@dataclass(frozen=True)
class Failure:
    """A failure says why a candidate lost its trial. No decision reads `detail` or `log`."""

    fault: Fault
    detail: str
    """The judge's own words, which quote no element of the data."""
    log: str = ""
    """A traceback, or what the candidate's process printed."""
    shape: int | None = None


@dataclass(frozen=True)
class Timed:
    """This is a candidate that was right, with its times. Shapes go by their places in the problem."""

    samples_ms: dict[int, tuple[float, ...]]
    synchronises: bool = False
    """It waits for the GPU, so its times include the host's, and no CUDA graph can record it."""


@dataclass(frozen=True)
class Probed:
    """This is a candidate that did what the original does on other data and other weights."""

    probes: int
    training: tuple[bool, ...]
    """The values of a module's `training` under which it did so."""
    weights: dict[str, str]
    """For each of its own parameters and buffers that follows one of the original's, the name of that one."""
    lower_precision: bool = False
    """It has more error than the original, by the user's consent."""
    follows_stream: bool = True
    """It works on whichever stream is current. If not, it is right only on the default one, and in no CUDA graph."""


@dataclass(frozen=True)
class KernelTime:
    """This is one kernel's part of a call."""

    name: str
    launches: int
    time_ms: float
