#!/usr/bin/env python3
"""Fails if the files of a crate import one another in a cycle, or if the core breaks its layers.

An import is traced through re-exports to the file that defines the item, so a `mod.rs` that only gathers its children
is in no cycle with them.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

ROOT = Path(__file__).resolve().parent.parent
# The crate's sources, and the module within which there may be no cycle.
ACYCLIC: list[tuple[str, Module]] = [("core/src", ()), ("cep/engine/src", ("bind",)), ("cep/runner/src", ())]
MAX_FILES_THAT_NAME_CORE = 5

COMMENT_OR_TEXT = re.compile(r'//[^\n]*|r#".*?"#|\'(?:\\.|[^\\\'])\'|"(?:\\.|[^"\\])*"', re.DOTALL)
USE = re.compile(r"^ *(pub(?:\([a-z: ]+\))? )?use ([^;]+);", re.MULTILINE)
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")
SQL_CALL = re.compile(r"\bsqlx::(query|raw_sql|QueryBuilder)|\bbulk::")


def expand(tree: str, prefix: Module = ()) -> Iterator[tuple[str, Module]]:
    """Gives each name that a `use` brings in, with its path."""
    head, brace, body = tree.strip().partition("{")
    written, _, alias = head.partition(" as ")
    path = prefix + tuple(part for part in written.split("::") if part)
    if not brace:
        path = path[:-1] if path[-1:] == ("self",) else path
        yield alias or path[-1], path
        return
    depth = start = 0
    body = body.removesuffix("}") + ","
    for index, character in enumerate(body):
        depth += {"{": 1, "}": -1}.get(character, 0)
        if character == "," and depth == 0:
            if body[start:index].strip():
                yield from expand(body[start:index], path)
            start = index + 1


class Crate:
    def __init__(self, folder: Path) -> None:
        self.code: dict[Module, str] = {}
        for file in sorted(folder.rglob("*.rs")):
            parts = file.relative_to(folder).with_suffix("").parts
            module = parts[:-1] if parts[-1] in ("mod", "lib") else parts
            self.code[module] = COMMENT_OR_TEXT.sub("", file.read_text())
        self.names = {
            module: {name: path for _, tree in USE.findall(code) for name, path in expand(tree)}
            for module, code in self.code.items()
        }

    def defining(self, module: Module, path: Module) -> Module | None:
        """The file that defines what `path` names in `module`, unless another crate does."""
        for index, part in enumerate(path):
            if part in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[part]
            elif (*module, part) in self.code:
                module = (*module, part)
            elif self.names[module].get(part, (part,))[0] != part:
                return self.defining(module, self.names[module][part] + path[index + 1 :])
            else:
                return module if index > 0 else None
        return module

    def imports(self, module: Module) -> set[Module]:
        code = self.code[module]
        used = [path for is_export, tree in USE.findall(code) if not is_export for _, path in expand(tree)]
        written = [tuple(path.split("::")) for path in PATH.findall(USE.sub("", code))]
        # Importing a module is no use of it. The paths that are written through it are.
        items = [path for path in used + written if not self.is_module(module, path)]
        return {found for path in items if (found := self.defining(module, path)) not in (None, module)} - {None}

    def is_module(self, module: Module, path: Module) -> bool:
        found = self.defining(module, path)
        return found is not None and found[-1:] == path[-1:] and self.defining(module, path[:-1] or ("self",)) != found


def cycle_in(graph: dict[Module, set[Module]]) -> Iterator[str]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        yield " uses ".join("::".join(module) or "lib" for module in reversed(error.args[1]))


def cycles(crate: Crate, scope: Module) -> Iterator[str]:
    """Between files, and between the modules directly under `scope`, each taken with all its files."""
    inside = [module for module in crate.code if module[: len(scope)] == scope]
    files = {module: crate.imports(module) & set(inside) for module in inside}
    yield from cycle_in(files)
    wholes: dict[Module, set[Module]] = {}
    for module, used in files.items():
        whole = module[: len(scope) + 1]
        wholes.setdefault(whole, set()).update({other[: len(scope) + 1] for other in used} - {whole})
    yield from cycle_in(wholes)


def faults_of_core(core: Crate) -> Iterator[str]:
    naming = [
        "::".join(module) or "lib" for module, code in core.code.items() if re.search(r"\b(Core|Services)\b", code)
    ]
    if len(naming) > MAX_FILES_THAT_NAME_CORE:
        yield f"only start-up may name `Core` or `Services`, and {len(naming)} files do: {', '.join(naming)}"
    for module, code in core.code.items():
        if module[:1] != ("db",) and SQL_CALL.search(code):
            yield f"{'::'.join(module)} runs SQL, which belongs in `db`"


def main() -> int:
    faults = [f"{folder}: {cycle}" for folder, scope in ACYCLIC for cycle in cycles(Crate(ROOT / folder), scope)]
    faults += [f"core/src: {fault}" for fault in faults_of_core(Crate(ROOT / "core/src"))]
    for fault in faults:
        print(f"error: {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
