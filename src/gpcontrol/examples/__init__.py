"""Problem files that ship with the package. Each uses the public interface alone."""

import ast
from pathlib import Path


def paths() -> dict[str, Path]:
    """Each example's file, by its name."""
    return {path.stem.replace("_", "-"): path for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))}


def description(path: Path) -> str:
    """The first line of a problem file's docstring."""
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
