"""What the code that ran in a mod can read: the names that it uses, and its globals."""

from __future__ import annotations

import dis
import functools
import os
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from torch import nn

from samebits.torch._mods.errors import OUR_FOLDER, TORCH_FOLDER


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PLAIN_MODULES = _words(
    "abc collections contextlib dataclasses enum functools inspect operator types typing warnings"
)
_STANDARD = sysconfig.get_path("stdlib")
_LIBRARY_FILES = (
    OUR_FOLDER,
    TORCH_FOLDER,
    "<frozen ",
    *(os.path.join(_STANDARD, name + end) for name in _PLAIN_MODULES for end in (".py", os.sep)),
)
# Modules whose functions and attributes do not change.
FIXED_MODULES = _words(
    "math cmath operator functools itertools torch torch.nn torch.nn.functional torch.linalg torch.special "
    "torch.ops torch.autograd torch.compiler torch.nn.attention torch.nn.attention.flex_attention"
)
# Code that uses one of these can read attributes that it does not name.
_ANY_ATTRIBUTE = _words(
    "getattr hasattr vars dir __dict__ __getattribute__ __getattr__ attrgetter asdict astuple copy deepcopy "
    "replace"
)
# The walk knows what these read.
_MODULE_CALL = {each.__code__ for each in (nn.Module.__call__, nn.Module._call_impl, nn.Module.__getattr__)}
# These read what no walk can see.
_UNSEEN = _words("eval exec globals locals id hash open input __import__ distributed backends initial_seed")


@dataclass(frozen=True)
class Code:
    """A code object with those nested in it. A library's globals count as fixed."""

    code: CodeType
    is_library: bool
    nested: frozenset[int]
    global_names: tuple[str, ...]
    # Python builds co_freevars anew each time that it is read.
    free_names: tuple[str, ...]
    attribute_names: frozenset[str]
    is_opaque: bool


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _with_nested(each)


@functools.lru_cache(maxsize=4096)
def _describe(code: CodeType, _identity: int) -> Code:
    is_library = code.co_filename.startswith(_LIBRARY_FILES)
    codes = list(_with_nested(code))
    used: dict[str, list[str]] = {"GLOBAL": [], "ATTR": [], "METHOD": [], "NAME": []}
    for instruction in (each for part in codes for each in dis.get_instructions(part)):
        if instruction.opcode in dis.hasname:
            used.get(instruction.opname.rpartition("_")[2], used["ATTR"]).append(instruction.argval)
    names = {name for each in used.values() for name in each}
    attributes = {*used["ATTR"], *used["METHOD"], code.co_name}
    is_opaque = not _UNSEEN.isdisjoint(names) or not FIXED_MODULES.issuperset(used["NAME"])
    nested = frozenset(map(id, codes))
    if code in _MODULE_CALL:
        attributes = set()
    if is_library:
        return Code(code, True, nested, (), code.co_freevars, frozenset(attributes - _ANY_ATTRIBUTE), False)
    attributes |= names & _ANY_ATTRIBUTE
    global_names = tuple(dict.fromkeys(used["GLOBAL"]))
    return Code(code, False, nested, global_names, code.co_freevars, frozenset(attributes), is_opaque)


@dataclass(frozen=True)
class Scope:
    """It only grows, and a walk in a larger one sees all that a walk in a smaller one does."""

    # By the code object's id.
    codes: dict[int, Code] = field(default_factory=dict)
    # The Python kernels of custom operators, which no walk reaches, each with its globals.
    kernels: dict[int, dict[str, Any]] = field(default_factory=dict)
    names: frozenset[str] = frozenset()
    has_any_attribute: bool = False
    has_shapes: bool = False

    def grown(self, ran: Iterable[CodeType], kernels: dict[int, dict[str, Any]], has_shapes: bool) -> Scope:
        """Itself, if nothing is new."""
        new = {id(code): _describe(code, id(code)) for code in ran if id(code) not in self.codes}
        if not new and kernels.keys() <= self.kernels.keys() and has_shapes <= self.has_shapes:
            return self
        names = self.names.union(*(each.attribute_names for each in new.values()))
        has_any_attribute = not _ANY_ATTRIBUTE.isdisjoint(names)
        return Scope(
            self.codes | new, self.kernels | kernels, names, has_any_attribute, self.has_shapes or has_shapes
        )
