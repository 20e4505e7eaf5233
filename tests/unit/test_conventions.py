"""Checks of the docstrings and messages in `src`, from its syntax trees."""

import ast
import re
from functools import cache

from support.helpers import REPOSITORY_ROOT

from yolore.api.options import OPTIONS_BY_COMMAND

SOURCE_DIRECTORY = REPOSITORY_ROOT / "src" / "yolore"
FUNCTION_TYPES = ast.FunctionDef, ast.AsyncFunctionDef


@cache
def parse_modules():
    """Return the syntax tree of each module, by its relative path."""
    paths = sorted(SOURCE_DIRECTORY.rglob("*.py"))
    return {path.relative_to(SOURCE_DIRECTORY).as_posix(): ast.parse(path.read_text()) for path in paths}


def find_public_functions(statements):
    """Yield the public functions among `statements`, and the public methods of the public classes."""
    for node in statements:
        if isinstance(node, (*FUNCTION_TYPES, ast.ClassDef)) and not node.name.startswith("_"):
            yield from find_public_functions(node.body) if isinstance(node, ast.ClassDef) else [node]


def find_undocumented_parameters(function):
    """Return the parameters of `function` that its docstring names neither in backticks nor under `Args:`."""
    docstring = ast.get_docstring(function) or ""
    quoted_text = " ".join(re.findall(r"`([^`]*)`", docstring))
    listed_text = " ".join(re.findall(r"^\s+([\w*, ]+):", docstring, re.MULTILINE))
    documented = {"self", "cls", *re.findall(r"\w+", f"{quoted_text} {listed_text}")}
    names = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    return [name for name in names if name not in documented and not name.startswith("_")]


def inherits_docstring(function, tree, classes):
    """Whether `function` is an undocumented method of `tree` that overrides one of a base class."""

    def list_inherited_methods(class_node):
        for base in class_node.bases:
            for parent in classes.get(ast.unparse(base).partition("[")[0].split(".")[-1], []):
                if parent is not class_node:
                    yield from (node.name for node in parent.body if isinstance(node, FUNCTION_TYPES))
                    yield from list_inherited_methods(parent)

    owners = [node for node in tree.body if isinstance(node, ast.ClassDef) and function in node.body]
    return not ast.get_docstring(function) and any(
        function.name in list_inherited_methods(owner) for owner in owners
    )


def find_flags(message):
    """Return the flags in `message`, except those of a whole shell command in backticks."""
    return re.findall(r"--[a-z][a-z0-9-]*", re.sub(r"`(python|yolore) [^`]*", "", message))


def test_public_docstrings_name_every_parameter():
    classes = {}
    for node in (node for tree in parse_modules().values() for node in tree.body):
        if isinstance(node, ast.ClassDef):
            classes.setdefault(node.name, []).append(node)
    violations = [
        f"{path}:{function.lineno} {function.name}: {', '.join(names)}"
        for path, tree in parse_modules().items()
        for function in find_public_functions(tree.body)
        if (names := find_undocumented_parameters(function))
        and not any(re.search(r"overload|\.setter", ast.unparse(node)) for node in function.decorator_list)
        and not inherits_docstring(function, tree, classes)
    ]
    assert not violations, "\n".join(violations)


def test_messages_contain_no_literal_flags():
    """A message must use `format_option`, so that a Python caller sees the keyword."""
    flags = {
        f"--{name.replace('_', '-')}"
        for options_class in OPTIONS_BY_COMMAND.values()
        for name in options_class.__dataclass_fields__
    }
    violations = []
    for path, tree in parse_modules().items():
        nodes = list(ast.walk(tree))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        violations += [
            f"{path}:{node.lineno} {node.value!r}"
            for node in nodes
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings
            if path != "cli.py" and flags.intersection(find_flags(node.value))
        ]
    assert not violations, "\n".join(violations)
