"""Imports run one way, and no module but one reaches into Keras or TensorFlow."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "keras_transformer"
# Each may import only from those before it.
ORDER = [
    *(
        "errors",
        "markup",
        "files",
        "manifests",
        "machine",
        "options",
        "migrations",
        "tensors",
        "graphs",
        "keras_internals",
    ),
    *("layers", "losses", "metrics", "schedules", "optimizers", "model"),
    *(
        "formats",
        "text",
        "data",
        "protection",
        "search",
        "engines",
        "translation",
        "storage",
        "convert",
        "plots",
    ),
    *(
        "translator",
        "evaluation",
        "cleaning",
        "documents",
        "generation",
        "pretrained",
        "training",
        "callbacks",
    ),
]
# These keep to less than their place in the order would allow.
ONLY = {
    "markup": set(),
    "options": {"errors", "files"},
    "search": {"tensors", "graphs"},
    # No text.
    "engines": {"errors", "machine", "tensors", "graphs", "keras_internals", "layers", "model", "search"},
    "layers": {"errors", "options", "tensors", "keras_internals"},
}
FILES = [path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE or not path.name.startswith("__")]


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("room", sorted({path.relative_to(PACKAGE).parts[0] for path in FILES}))
def test_imports_run_one_way(room):
    name = room.removesuffix(".py")
    allowed = {name, *ONLY.get(name, ORDER[: ORDER.index(name)])}
    for path in (path for path in FILES if path.relative_to(PACKAGE).parts[0] == room):
        ours = [module for module in imported_modules(path) if module.startswith("keras_transformer")]
        assert {module.split(".")[1] for module in ours} <= allowed, path


def test_private_names_of_other_objects_are_read_in_one_file():
    namedtuple_methods = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}
    private_modules = ("keras.src", "tensorflow.python", "tensorflow.compiler")
    for path in FILES:
        assert not [module for module in imported_modules(path) if module.startswith(private_modules)], path
    assigned = {
        node.attr
        if isinstance(node, ast.Attribute)
        else node.name
        if isinstance(node, ast.FunctionDef)
        else node.id
        for path in FILES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.FunctionDef)
        or (isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, ast.Store))
    }
    for path in set(FILES) - {PACKAGE / "keras_internals.py"}:
        read = {
            node.attr for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute)
        }
        private = {name for name in read if name.startswith("_") and not name.startswith("__")}
        assert private <= assigned | namedtuple_methods, path
