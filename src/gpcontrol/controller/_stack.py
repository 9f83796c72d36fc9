"""A bound on the stack that generated C uses, read off its text.

The code has no recursion, no call through a pointer and no array of varying size. So each variable of each function
that a call can reach is given a slot of its own, as if nothing were ever kept in a register or used twice.
"""

import math
import re

# For each function: saved registers, arguments and a compiler's temporaries, on a 32-bit processor.
_FRAME_BYTES = 96

_FUNCTION = re.compile(r"^\w[^;{}#]*?(\w+)\([^;{}]*\)\n\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_DECLARATION = re.compile(
    r"(?:^ +|for \()(?:const |volatile )*(?:float|double|bool|int|long|u?int\d+_t) ([^;=]*)", re.MULTILINE
)


def stack_bytes(source: str, entry: str, precision: str) -> int:
    """For a call to the function `entry` of `source`, rounded up to a multiple of 64."""
    bodies = dict(_FUNCTION.findall(source))
    reached, waiting = set(), [entry]
    while waiting:
        reached.add(name := waiting.pop())
        waiting += (set(re.findall(r"(\w+)\(", bodies[name])) & bodies.keys()) - reached
    variables = [each for name in reached for names in _DECLARATION.findall(bodies[name]) for each in names.split(",")]
    slots = sum(math.prod(map(int, re.findall(r"\[(\d+)\]", variable))) for variable in variables)
    return 64 * math.ceil((slots * (4 if precision == "float32" else 8) + _FRAME_BYTES * len(reached)) / 64)
