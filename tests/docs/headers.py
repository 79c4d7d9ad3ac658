"""Finds the public declarations of the headers.

This is no C++ parser. It relies on the library's own style: balanced braces under every `#if`, and
macros that declare names only where a use has a line to itself, in the file that defines the macro.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

NOT_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|^#(?:\\\n|[^\n])*', re.DOTALL | re.M)
MACRO = re.compile(r"^#define (\w+)\((.*?)\)((?:\\\n|[^\n])*)", re.M)
TOKEN = re.compile(r"\w+|::|->|==|\S")
CLOSER = {"(": ")", "[": "]", "{": "}", "<": ">"}
TYPE_WORDS = {"class", "struct", "enum"}
PARENTHESISED = {"__attribute__", "alignas", "decltype", "explicit", "requires"}


@dataclass(frozen=True)
class Declaration:
    name: str
    owner: str | None = None  # the type that it is a member of
    parameters: tuple[str, ...] | None = None  # their names, if it is a function


@dataclass(frozen=True)
class Group:
    """The tokens between two brackets."""

    opener: str
    tokens: list[str]


def group(tokens: list[str], openers: str) -> Iterator[str | Group]:
    """Folds each outermost pair of these brackets into one item."""
    stream = iter(tokens)
    for token in stream:
        if token not in set(openers):
            yield token
            continue
        inner, depth = [], 1
        for following in stream:
            depth += (following == token) - (following == CLOSER[token])
            if depth == 0:
                break
            inner.append(following)
        yield Group(token, inner)


def split(tokens: list[str]) -> Iterator[list[str]]:
    """The words of each item of a list, up to any `=`."""
    words = [item for item in group(tokens, "([{<") if isinstance(item, str)]
    for item in " ".join(words).split(","):
        if found := re.findall(r"\w+", item.partition("=")[0]):
            yield found


def statements(tokens: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """The head of each statement of a scope, and the body in braces that follows it."""
    head: list[str] = []
    for item in group(tokens, "({"):
        if item == ";":
            yield head, []
            head = []
        elif isinstance(item, str):
            head.append(item)
        elif item.opener == "(":
            head += ["(", *item.tokens, ")"]
        else:
            yield head, item.tokens
            head = []


def declared(head: list[str], owner: str | None) -> Declaration | None:
    """What a statement's head declares. Operators and special members have no name to list."""
    if {"operator", "static_assert", "~", "->"} & set(head) or head[:1] in ([","], ["requires"]):
        return None
    words: list[str] = []
    for item in group(head, "([<"):
        if item in ("=", ":"):
            break
        if isinstance(item, str):
            words += re.findall(r"\w+", item)
        elif item.opener == "(" and words and words[-1] not in PARENTHESISED:
            names = tuple(parameter[-1] for parameter in split(item.tokens))
            return None if words[-1] == owner else Declaration(words[-1], owner, names)
    if not words or words[-1] in (owner, "requires") or "friend" in words:
        return None
    return Declaration(words[-1], owner)


def scope(
    tokens: list[str], owner: str | None = None, public: bool = True
) -> Iterator[Declaration]:
    for head, body in statements(tokens):
        if head[1:2] == [":"] and head[0] in ("public", "protected", "private"):
            public = head[0] == "public"
            del head[:2]
        if "namespace" in head:
            if "detail" not in head:
                yield from scope(body)
            continue
        found = declared(head, owner) if public else None
        if found is None:
            continue
        yield found
        kinds = TYPE_WORDS.intersection(i for i in group(head, "(<") if isinstance(i, str))
        if "enum" in kinds:
            yield from (Declaration(words[0], found.name) for words in split(body))
        elif kinds:
            yield from scope(body, found.name, public="struct" in kinds)


def expand_macros(text: str) -> str:
    for name, parameters, body in MACRO.findall(text):
        for use, arguments in re.findall(rf"^({name}\((.*)\))$", text, re.M):
            expanded = body.replace("\\\n", " ")
            for old, new in zip(parameters.split(", "), arguments.split(", "), strict=True):
                expanded = re.sub(rf"\b{old}\b", new, expanded)
            text = text.replace(use, expanded.replace("##", ""))
    return text


def public_declarations(header: Path) -> Iterator[Declaration]:
    tokens = TOKEN.findall(NOT_CODE.sub(" ", expand_macros(header.read_text(encoding="utf-8"))))
    for head, body in statements(tokens):
        if head == ["namespace", "gradkern"]:
            yield from scope(body)
