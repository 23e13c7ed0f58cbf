"""A hash of a class as it is in memory, for a class that no other process can import.

It reads bytecode, because a notebook's class has no file, and a script's file may have been edited
since it started. Comments, docstrings and line numbers do not count. Python's version does.
"""

import dis
import functools
import hashlib
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np
import pydantic

from dgbench import module_files
from dgbench.seeds import digest

_IGNORED_ATTRIBUTES = (
    *("__module__", "__doc__", "__dict__", "__weakref__", "__annotat", "__firstlineno__"),
    *("__static_attributes__", "__slotnames__", "_abc_", "__dataclass_"),
    *("__pydantic_", "__signature__"),
)
# These depend on the layout of the lines, or on what else was compiled with the class.
_IGNORED_INSTRUCTIONS = {"NOP", "EXTENDED_ARG", "PUSH_NULL"}
#: The flag of a class that is written in Python, and not in C.
_HEAP_TYPE = 1 << 9


@dataclass(frozen=True)
class CodeHash:
    digest: str
    #: The importable names that the class uses. Their code is not in `digest`.
    imported: frozenset[str]
    #: The modules whose code is in `digest`.
    copied: frozenset[str]


#: For classes that were loaded from a pickle: the hash of the class that was pickled.
RECORDED: WeakKeyDictionary[type, CodeHash] = WeakKeyDictionary()


def code_hash(cls: type, also_copied: Collection[str] = ()) -> CodeHash:
    """Covers the class, its bases, and the functions, classes and values that they refer to.

    The modules in `also_copied` are treated as if they could not be imported.
    """
    walk = _Walk(also_copied)
    return CodeHash(digest(walk.describe(cls)), frozenset(walk.imported), frozenset(walk.copied))


class _Walk:
    def __init__(self, also_copied: Collection[str]) -> None:
        self._also_copied = also_copied
        self.imported: set[str] = set()
        self.copied: set[str] = set()
        # The objects are kept too, or a temporary one's id could be given to another.
        self._described: dict[int, tuple[str, object]] = {}

    def describe(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) not in self._described:
            self._described[id(value)] = "itself", value
            self._described[id(value)] = digest(self._parts(value)), value
        return self._described[id(value)][0]

    def _parts(self, value: Any) -> object:
        if isinstance(value, ModuleType):
            return value.__name__ if self._is_imported(value.__name__) else self._module(value)
        if isinstance(value, type) and not value.__flags__ & _HEAP_TYPE:
            return repr(value)
        if isinstance(value, type | FunctionType):
            # A wrapper or a closure has a module too, but its name does not lead to it.
            if module_files.is_named(value) and self._is_imported(value.__module__):
                return [value.__module__, value.__qualname__]
            return self._class(value) if isinstance(value, type) else self._function(value)
        if type(value) is functools.cached_property:
            return ["cached_property", self.describe(value.func)]
        if isinstance(value, CodeType):
            return [value.co_varnames, [self._instruction(each) for each in _instructions(value)]]
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).hexdigest()
        if type(value) in (list, tuple):
            return list(map(self.describe, value))
        if type(value) in (set, frozenset):
            return sorted(map(self.describe, value))
        if type(value) in (dict, MappingProxyType):
            return [[self.describe(key), self.describe(item)] for key, item in value.items()]
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            # A tensor's own pickle holds its address.
            raw = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return [str(value.dtype), list(value.shape), self.describe(raw)]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        return self._pickled_form(value)

    def _is_imported(self, module: str) -> bool:
        is_imported = module not in self._also_copied and module_files.is_importable(module)
        (self.imported if is_imported else self.copied).add(module)
        return is_imported

    def _module(self, module: ModuleType) -> object:
        return self._named({k: v for k, v in vars(module).items() if not k.startswith("__")})

    def _class(self, cls: type) -> object:
        own = {k: v for k, v in vars(cls).items() if not k.startswith(_IGNORED_ATTRIBUTES)}
        if issubclass(cls, pydantic.BaseModel):
            fields = cls.model_fields.items()
            own |= {name: (f.default, f.default_factory, repr(f.metadata)) for name, f in fields}
        return [self.describe(cls.__bases__), self._named(own)]

    def _function(self, function: FunctionType) -> object:
        code, namespace = function.__code__, function.__globals__
        used = {name: namespace[name] for name in _global_names(code) if name in namespace}
        self.imported.update(_imported_inside(code))
        cells = list(map(_content, function.__closure__ or ()))
        defaults = function.__defaults__, function.__kwdefaults__
        return [self.describe((code, defaults, cells, vars(function))), self._named(used)]

    def _named(self, values: Mapping[str, object]) -> object:
        return [[name, self.describe(values[name])] for name in sorted(values)]

    def _instruction(self, instruction: tuple[str, object]) -> object:
        return [instruction[0], self.describe(instruction[1])]

    def _pickled_form(self, value: Any) -> object:
        reduce = cloudpickle.Pickler.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # it is pickled by name, as a cached function is
            is_imported = self._is_imported(getattr(value, "__module__", None) or "builtins")
            return reduced if is_imported else self.describe(value.__wrapped__)
        return [self.describe(list(p) if isinstance(p, Iterator) else p) for p in reduced]


def _instructions(code: CodeType) -> Iterator[tuple[str, object]]:
    """A jump's target is counted in instructions, and not in bytes."""
    kept = [each for each in dis.get_instructions(code) if each.opname not in _IGNORED_INSTRUCTIONS]
    offsets = [each.offset for each in kept]
    for each in kept:
        is_jump = each.opcode in dis.hasjrel
        argument = int(np.searchsorted(offsets, each.argval)) if is_jump else each.argval
        yield each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument


def _with_nested(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _global_names(code: CodeType) -> set[str]:
    return {i.argval for i in _with_nested(code) if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def _imported_inside(code: CodeType) -> Iterator[str]:
    module = ""
    for instruction in _with_nested(code):
        if instruction.opname == "IMPORT_NAME" and (module := instruction.argval):
            yield module
        elif instruction.opname == "IMPORT_FROM" and module:
            yield f"{module}.{instruction.argval}"


def _content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None
