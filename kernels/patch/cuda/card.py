"""C++ that tells whether the current device is the card on which a table was tuned."""

import re

# A device's properties take far longer to read than a launch takes, so each thread asks once.
_FUNCTION = """\
#ifndef {guard}
#define {guard}
static inline bool {name}() {{
  static thread_local signed char known[64] = {{}};
  int device = 0;
  if (cudaGetDevice(&device) != cudaSuccess || device >= 64) return false;
  if (!known[device]) {{
    cudaDeviceProp found;
    if (cudaGetDeviceProperties(&found, device) != cudaSuccess) return false;
    const char *own = found.name, *tuned = {card};
    while (*own && *own == *tuned) ++own, ++tuned;
    known[device] = *own == *tuned ? 1 : -1;
  }}
  return known[device] > 0;
}}
#endif"""


def card_function(card: str) -> tuple[str, list[str]]:
    """The call, and the lines that define it. Several files of one translation unit may hold them."""
    name = "runs_on_" + re.sub(r"[^a-z0-9]+", "_", card.lower()).strip("_")
    return f"{name}()", _FUNCTION.format(guard=f"MCTL_{name.upper()}", name=name, card=string_literal(card)).split("\n")


def string_literal(text: str) -> str:
    plain = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'
