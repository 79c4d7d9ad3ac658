"""Tells whether a function is the one that was tested.

A version number cannot, since forks, development builds and other patches share it. A fingerprint
is a hash of the syntax of the function, and of every function of its package that it can reach
through globals, dispatch tables and decorators. Comments, docstrings, layout and the version of
Python do not count.
"""

import ast
import functools
import hashlib
import linecache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

#: What a fingerprint follows. Anything else, such as NumPy, counts by its name in the source.
PACKAGES = ("pyriemann.", "sklearn.discriminant_analysis")


class Definition(NamedTuple):
    syntax: str
    names: tuple[str, ...]  #: all that it mentions


def spell(node: object) -> str:
    """Like `ast.dump`, whose text differs between versions of Python."""
    if isinstance(node, list):
        return f"[{','.join(spell(item) for item in node if not is_docstring(item))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = (f"{name}={spell(x)}" for name, x in ast.iter_fields(node) if x not in (None, []))
    return f"{type(node).__name__}({','.join(fields)})"


def is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


@functools.cache
def functions_in(file: str) -> dict[tuple[str, int], ast.FunctionDef]:
    """By name and first line. Without the source there are none."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return {}
    found, statements = {}, tree.body
    for node in statements:
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            found[node.name, first.lineno] = node
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            statements.extend(node.body)
    return found


@functools.cache
def definition(file: str, code: CodeType) -> Definition:
    node = functions_in(file).get((code.co_name, code.co_firstlineno))
    if node is None:
        return Definition("no source", ())
    names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    return Definition(hashlib.sha256(spell(node).encode()).hexdigest(), tuple(sorted(names)))


class Fingerprint:
    def __init__(self, function: FunctionType) -> None:
        self.parts: list[str] = []
        self.seen: set[int] = set()
        #: What the walk read, by the table's identity and the key.
        self.bindings: dict[tuple[int, str], tuple[dict[str, Any], str, object]] = {}
        self.add(function)
        self.digest = hashlib.sha256(" ".join(self.parts).encode()).hexdigest()[:12]
        self.tables: list[Any] = [table for table, _, _ in self.bindings.values()]
        self.keys = [key for _, key, _ in self.bindings.values()]
        self.values = [value for _, _, value in self.bindings.values()]

    def is_current(self) -> bool:
        """Whether nobody has since rebound what the function reaches. Every call asks."""
        return list(map(dict.get, self.tables, self.keys)) == self.values

    def add(self, value: object) -> None:
        if id(value) in self.seen:
            return
        self.seen.add(id(value))
        if isinstance(value, dict):
            self.add_entries(value, list(value))
        elif isinstance(value, FunctionType) and is_followed(value):
            source = definition(value.__code__.co_filename, value.__code__)
            self.parts += [source.syntax, repr(value.__defaults__), repr(value.__kwdefaults__)]
            self.add_entries(value.__globals__, source.names)
            for cell in value.__closure__ or ():
                self.add(cell.cell_contents)

    def add_entries(self, table: dict[str, Any], keys: list[str] | tuple[str, ...]) -> None:
        for key in keys:
            value = table.get(key)
            if isinstance(value, dict) or callable(value):
                self.bindings[id(table), key] = table, key, value
            if isinstance(value, dict) or is_followed(value):
                self.parts.append(str(key))
                self.add(value)
            elif value is np.cov:  # which some releases have in a table
                self.parts.append(str(key))


def is_followed(value: object) -> bool:
    return isinstance(value, FunctionType) and str(value.__globals__.get("__name__")).startswith(
        PACKAGES
    )
