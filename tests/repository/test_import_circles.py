"""Imports within each Rust crate run one way. This reads the sources, and needs no build.

The rule holds between a crate's top-level modules, and between the sub-folders of any one folder. Files that lie side
by side in a folder may use each other, and a module may use what its parent defines. A name that a parent only re-
exports, as `lib.rs` does, counts as an import of the module that it comes from. Code under `#[cfg(test)]` is left out.

`python tests/repository/test_import_circles.py [CRATE...]` prints every circle.
"""

import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CRATES = sorted(manifest.parent.name for manifest in ROOT.glob("*/Cargo.toml"))

TOKEN = re.compile(
    r"""(?P<ignored> //[^\n]* | /\*.*?\*/
        | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | [bc]?"(?:\\.|[^"\\])*" | b?'(?:\\.[^']*|[^'\\])' )
    | \w+ | :: | \S""",
    re.VERBOSE | re.DOTALL,
)
ITEM_KEYWORDS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}
OPENING, CLOSING = {"(", "[", "{"}, {")", "]", "}"}

# The segments of a path such as `crate::state::Store`.
RustPath = tuple[str, ...]


@dataclass(frozen=True)
class Token:
    text: str
    line: int


@dataclass(eq=False)
class Module:
    name: str
    parent: "Module | None"
    file: Path
    # Where the files of its child modules are, if it has any.
    folder: Path
    children: dict[str, "Module"] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    # What its `use` items bring into scope: by name, and by `*`.
    imported: dict[str, RustPath] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    # Each path that its code names, with the line.
    mentions: list[tuple[RustPath, int]] = field(default_factory=list)

    def ancestry(self) -> list["Module"]:
        """The modules from the crate's root down to this one."""
        return [*self.parent.ancestry(), self] if self.parent else [self]

    def walk(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def tokenize(file: Path) -> deque[Token]:
    """Leaves out comments, strings and characters."""
    source = file.read_text(encoding="utf-8")
    tokens: deque[Token] = deque()
    line, counted_to = 1, 0
    for found in TOKEN.finditer(source):
        line += source.count("\n", counted_to, found.start())
        counted_to = found.start()
        if not found["ignored"]:
            tokens.append(Token(found[0], line))
    return tokens


def starts_with(tokens: deque[Token], *texts: str) -> bool:
    return len(tokens) >= len(texts) and all(tokens[index].text == text for index, text in enumerate(texts))


def take(tokens: deque[Token], *texts: str) -> bool:
    """Removes these tokens from the front, if they are there."""
    if not starts_with(tokens, *texts):
        return False
    for _ in texts:
        tokens.popleft()
    return True


def skip_item(tokens: deque[Token]) -> None:
    """Removes the item, statement or field at the front."""
    depth, ends = 0, {";", ",", "}"}
    while tokens and not (depth == 0 and tokens[0].text in CLOSING):
        text = tokens.popleft().text
        depth += (text in OPENING) - (text in CLOSING)
        if depth == 0 and text in {*ITEM_KEYWORDS, "impl", "let"}:
            # A comma ends a field, but in an item it only parts generic parameters.
            ends.discard(",")
        if depth == 0 and text in ends:
            return


def read_use_tree(tokens: deque[Token], module: Module, path: RustPath = ()) -> None:
    """Reads what follows `use`, or one member of a group that comes after `path`."""
    take(tokens, "::")
    if take(tokens, "{"):
        while not take(tokens, "}"):
            read_use_tree(tokens, module, path)
            take(tokens, ",")
        return

    segment = tokens.popleft()
    if segment.text == "*":
        module.globs.append(path)
        module.mentions.append((path, segment.line))
        return
    if segment.text != "self" or not path:
        path = (*path, segment.text)
    if starts_with(tokens, "::"):
        read_use_tree(tokens, module, path)
        return
    name = tokens.popleft().text if take(tokens, "as") else path[-1]
    module.imported.setdefault(name, path)
    module.mentions.append((path, segment.line))


def read_child(tokens: deque[Token], parent: Module) -> None:
    """Reads what follows `mod`."""
    name = tokens.popleft().text
    child = parent.children[name] = Module(name, parent, parent.file, parent.folder / name)
    if take(tokens, "{"):
        read_module(tokens, child)
        return
    beside = parent.folder / f"{name}.rs"
    child.file = beside if beside.exists() else child.folder / "mod.rs"
    read_module(tokenize(child.file), child)


def read_module(tokens: deque[Token], module: Module) -> None:
    """Reads to the end of the file, or to the brace that closes an inline module."""
    depth = 0
    while tokens and depth >= 0:
        if take(tokens, "#", "[", "cfg", "(", "test", ")", "]"):
            skip_item(tokens)
            continue
        token = tokens.popleft()
        depth += (token.text == "{") - (token.text == "}")
        if token.text == "use" and not starts_with(tokens, "<"):
            read_use_tree(tokens, module)
        elif token.text == "mod":
            read_child(tokens, module)
        elif token.text in ITEM_KEYWORDS and depth == 0:
            module.defined.add(tokens[0].text)
        elif token.text.isidentifier():
            path = [token.text]
            while take(tokens, "::") and tokens[0].text.isidentifier():
                path.append(tokens.popleft().text)
            # A type's bare name may have come through a `*`. Any other bare name is most likely a variable.
            if len(path) > 1 or (module.globs and token.text[0].isupper()):
                module.mentions.append((tuple(path), token.line))


def read_crate(crate: Path) -> Module:
    source = crate / "src"
    file = source / "lib.rs" if (source / "lib.rs").exists() else source / "main.rs"
    root = Module(crate.name, None, file, source)
    read_module(tokenize(file), root)
    return root


# The imports that are being followed, so that two modules which import `*` of each other do not loop for ever.
Followed = frozenset[tuple[Module, str]]


def resolve(path: RustPath, scope: Module, user: Module | None, followed: Followed = frozenset()) -> Module | None:
    """The module that `path`, as written in `scope`, names or finds its item in. None if it is not in this crate.

    With a `user`, this stops at the first module that does not contain the user, since that is the one it imports.
    """
    module = scope
    for segment in path:
        if user and module not in user.ancestry():
            break
        if segment == "crate":
            module = module.ancestry()[0]
        elif segment == "super" and module.parent:
            module = module.parent
        elif segment in module.children:
            module = module.children[segment]
        elif segment in module.defined:
            break
        elif segment != "self":
            origin = follow_import(segment, module, user, followed)
            if origin is None:
                return None
            module = origin
            if segment[0].isupper():
                # The rest of the path is a type's variant or function.
                break
    return module


def follow_import(name: str, module: Module, user: Module | None, followed: Followed) -> Module | None:
    if (module, name) in followed:
        return None
    followed |= {(module, name)}
    if name in module.imported:
        return resolve(module.imported[name], module, user, followed)
    for glob in module.globs:
        if resolve((*glob, name), module, None, followed) and not glob[-1][0].isupper():
            return resolve((*glob, name), module, user, followed)
    return None


# For each module and each sibling that it imports, the files and lines that do so.
Imports = dict[Module, dict[Module, list[str]]]


def imports_between_siblings(crate: Path) -> Imports:
    imports: Imports = defaultdict(lambda: defaultdict(list))
    for user in read_crate(crate).walk():
        for path, line in user.mentions:
            used = resolve(path, user, user)
            if used is None or used in user.ancestry() or user is used.parent:
                continue
            importer = user.ancestry()[len(used.ancestry()) - 1]
            is_top_level = len(used.ancestry()) == 2
            if is_top_level or (importer.folder.is_dir() and used.folder.is_dir()):
                imports[importer][used].append(f"{user.file.relative_to(crate.parent)}:{line}")
    return imports


def shortest_route(imports: Imports, start: Module, end: Module) -> list[Module] | None:
    routes, reached = deque([[start]]), {start}
    while routes:
        route = routes.popleft()
        if route[-1] is end:
            return route
        for module in imports.get(route[-1], {}):
            if module not in reached:
                reached.add(module)
                routes.append([*route, module])
    return None


def circles(crate: Path) -> list[str]:
    """Describes the shortest circle through each import that lies on one."""
    imports = imports_between_siblings(crate)
    found: dict[frozenset[Module], list[Module]] = {}
    for importer, used_modules in imports.items():
        for used in used_modules:
            if way_back := shortest_route(imports, used, importer):
                found.setdefault(frozenset(way_back), [importer, *way_back])
    return [describe(circle, imports) for circle in sorted(found.values(), key=len)]


def describe(circle: list[Module], imports: Imports) -> str:
    folder = "::".join(module.name for module in circle[0].ancestry()[:-1])
    lines = [f"{folder}: {' -> '.join(module.name for module in circle)}"]
    for importer, used in pairwise(circle):
        sites = list(dict.fromkeys(imports[importer][used]))
        more = f" and {len(sites) - 3} more" if len(sites) > 3 else ""
        lines.append(f"  {importer.name} -> {used.name}: {', '.join(sites[:3])}{more}")
    return "\n".join(lines)


@pytest.mark.parametrize("crate", CRATES)
def test_a_crate_has_no_circle_of_imports(crate: str) -> None:
    if found := circles(ROOT / crate):
        pytest.fail("\n".join(found), pytrace=False)


def made_up_crate(folder: Path, code_of_b: str) -> Path:
    """A crate in which `a` imports `b`, and the sub-folder `c::x` imports `c::y`."""
    files = {
        "lib.rs": "mod a;\nmod b;\nmod c;\npub use a::{Named, Named as Renamed};\npub use a::deep::*;\npub struct Own;",
        "a/mod.rs": "pub mod deep;\nuse crate::b::B;\npub struct Named;",
        "a/deep.rs": "pub struct Starred;",
        "b.rs": f"pub struct B;\n{code_of_b}",
        "c/mod.rs": "mod x;\nmod y;\nuse x::X;",
        "c/x/mod.rs": "use super::y::Y;\npub struct X;",
        "c/y/mod.rs": "pub struct Y;",
    }
    for name, code in files.items():
        file = folder / "toy/src" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(code, encoding="utf-8")
    return folder / "toy"


@pytest.mark.parametrize(
    "code",
    [
        "use crate::a::Named;",
        "use super::a::deep;",
        "use crate::{Own, a::{self, deep::Starred}};",
        "use crate::{Own, Named};",
        "use crate::Renamed;",
        "use crate::Starred;",
        "use crate::*; fn f(_: Named) {}",
        "fn f() { let _ = ('\"', crate::a::Named::new()); }",
        "fn f<'a>(_: &'a crate::Named) {}",
        "mod inner { use super::super::a; }",
        "#[cfg(test)] mod tests { fn f() {} } use crate::a;",
        "struct S { #[cfg(test)] x: u8, y: crate::Named }",
    ],
)
def test_a_circle_is_found_however_the_import_is_written(code: str, tmp_path: Path) -> None:
    expected = "toy: a -> b -> a\n  a -> b: toy/src/a/mod.rs:2\n  b -> a: toy/src/b.rs:2"
    assert circles(made_up_crate(tmp_path, code)) == [expected]


@pytest.mark.parametrize(
    "code",
    [
        "use crate::{Own, c};",
        "use other::a::Named;",
        '/// See [`crate::a`].\nconst S: &str = r#"" crate::a "#;',
        "#[cfg(test)] mod tests { use crate::a; }",
        "#[cfg(test)] mod in_a_file_of_its_own;",
        "#[cfg(test)] impl<T, U> From<(T, U)> for crate::Named {}",
    ],
)
def test_what_is_no_import_of_a_sibling_makes_no_circle(code: str, tmp_path: Path) -> None:
    assert circles(made_up_crate(tmp_path, code)) == []


def test_a_long_circle_and_one_between_sub_folders_are_found_together(tmp_path: Path) -> None:
    crate = made_up_crate(tmp_path, "use crate::c;")
    (crate / "src/c/y/mod.rs").write_text("use super::X;\nuse crate::Named;", encoding="utf-8")
    assert [circle.splitlines()[0] for circle in circles(crate)] == ["toy::c: x -> y -> x", "toy: a -> b -> c -> a"]


if __name__ == "__main__":
    all_found = [circle for name in sys.argv[1:] or CRATES for circle in circles(ROOT / name)]
    print("\n".join(all_found) or "no circles")
    sys.exit(bool(all_found))
