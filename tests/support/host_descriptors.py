"""A Triton matrix product whose matrices are descriptors made on the host, and its target."""

SOURCE = """import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor
{above}
@triton.jit
def product(a, b, c, K, BM: tl.constexpr, BN: tl.constexpr):
    row, column = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, 64):
        total = tl.dot(a.load([row, k]), b.load([k, column]), total)
    c.store([row, column], total)

def run(x, y, z, M, N, K):
    a, b = TensorDescriptor.from_tensor(x, [64, 64]), TensorDescriptor.from_tensor(y, [64, 32])
    c = TensorDescriptor.from_tensor(z, [64, 32])
    product[lambda meta: (triton.cdiv(M, meta["BM"]), triton.cdiv(N, meta["BN"]))](a, b, c, K{given})
"""
TARGET = """source = "k.py"
kernel = "product"
args = [
  { name = "A", dtype = "bfloat16", shape = ["M", "K"], descriptor = { block = ["BM", 64] } },
  { name = "B", dtype = "bfloat16", shape = ["K", "N"], descriptor = { block = [64, "BN"] } },
  { name = "C", dtype = "float32", shape = ["M", "N"], role = "out", descriptor = { block = ["BM", "BN"] } },
  { name = "K", dtype = "int32", value = "K" },
]
shapes = [{ M = 1000, N = 528, K = 272 }]
params = { BM = [64, 128], BN = [32, 128] }
launch = { grid = ["ceil_div(M, BM)", "ceil_div(N, BN)"] }
check = { reference = "right.py:right", rtol = 1e-2, atol = 1e-2 }
"""
HOOKED = """
def blocks(nargs):
    rows = nargs["BM"]
    nargs["a"].block_shape = [rows, 64]
    nargs["b"].block_shape = [64, nargs["BN"]]
    nargs["c"].block_shape = [rows, %s]

@triton.autotune([triton.Config({"BM": m, "BN": 32}, pre_hook=blocks) for m in (64, 128)], key=["K"])"""
RIGHT = "def right(A, B):\n    return {'C': A.astype('float32') @ B.astype('float32')}\n"


def write_product(folder, above="", given=", BM=64, BN=32"):
    (folder / "k.py").write_text(SOURCE.format(above=above, given=given))
    (folder / "right.py").write_text(RIGHT)
    (folder / "k.toml").write_text(TARGET)
    return folder / "k.toml"
