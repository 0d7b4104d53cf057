"""Which numbers are written in a mod's own code, as the operands of the operation that is running.

Those are compiled in, and the others become inputs. Both give the same bits, so doubt costs only speed.
"""

import dis
import functools
from types import CodeType, FrameType
from typing import Any


@functools.lru_cache(maxsize=1024)
def _constants_by_offset(code: CodeType) -> dict[int, tuple[Any, ...]]:
    """Follows the interpreter's stack in a straight line, knowing only which of its entries are constants."""
    taken: dict[int, tuple[Any, ...]] = {}
    stack: list[Any] = []
    for instruction in dis.get_instructions(code):
        name = instruction.opname
        if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(instruction.argval)
            continue
        if name in ("EXTENDED_ARG", "KW_NAMES", "NOP"):
            continue
        effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        if effect > 0:
            stack += [None] * effect
            continue
        operands = [x for each in stack[effect - 1 :] for x in (each if type(each) is tuple else (each,))]
        taken[instruction.offset] = tuple(operands)
        # A key's parts count as the subscript's operands. In Python 3.11 either of two instructions calls.
        passes_on = name in ("BUILD_TUPLE", "BUILD_LIST", "BUILD_SLICE", "PRECALL")
        stack[effect - 1 :] = [tuple(operands) if passes_on else None]
    return taken


def constants_at(frame: FrameType) -> tuple[Any, ...]:
    taken = _constants_by_offset(frame.f_code)
    offset = frame.f_lasti
    # A call may stand at the last of its cache entries.
    while offset > 0 and offset not in taken:
        offset -= 2
    return taken.get(offset, ())
