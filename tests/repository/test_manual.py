"""Holds the README and `docs/` to the binary and the tree: their flows, transcripts, links and paths."""

import os
import pty
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.paths import EXAMPLES, ROOT

README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.rglob("*.md")), *sorted(EXAMPLES.rglob("*.md"))]

FENCED = re.compile(r"^(?P<indent> *)```(?P<language>.*)\n(?P<text>(?:.*\n)*?) *```$", re.MULTILINE)
LOOKS_LIKE_A_FLOW = re.compile(r"^(let \w+ = )?source \w+\(|^\| (keyBy|reduce|filter|sink) ", re.MULTILINE)
# Only `weir check` and `weir test` get these, and they connect to nothing. Any other variable is a word.
URLS = {
    "SHOP_URL": "postgres://weir@127.0.0.1/shop",
    "REPORTS_URL": "mysql://weir@127.0.0.1/reports",
    "DB_URL": "mysql://weir@127.0.0.1/shop",
}


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    lead: str
    """The prose between the block before and this one."""


def name_of(page: Path) -> str:
    return str(page.relative_to(ROOT))


def read(page: Path) -> str:
    return page.read_text(encoding="utf-8")


def blocks(page: Path) -> Iterator[Block]:
    whole, end = read(page), 0
    for found in FENCED.finditer(whole):
        line = whole.count("\n", 0, found.start()) + 1
        text = re.sub(f"(?m)^{found['indent']}", "", found["text"])
        yield Block(f"{name_of(page)}:{line}", found["language"], text, " ".join(whole[end : found.start()].split()))
        end = found.end()


def prose(page: Path) -> str:
    return FENCED.sub("", read(page))


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    """Has the examples' data, both as the README names it and as the other pages do."""
    shutil.copytree(EXAMPLES / "data", tmp_path / "data")
    shutil.copytree(EXAMPLES / "data", tmp_path / "examples/data")
    return tmp_path


each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)
BLOCKS = [block for page in PAGES for block in blocks(page)]
FLOWS = [block for block in BLOCKS if block.language == "flow"]
# A `json` block straight after a flow is its output.
OUTPUTS = {
    flow: shown.text
    for flow, shown in pairwise(BLOCKS)
    if (flow.language, shown.language, shown.lead) == ("flow", "json", "")
}


@each_page
def test_no_flow_escapes_the_checks(page: Path) -> None:
    assert not re.search("```|~~~", prose(page)), "a fence is not closed, or is not three back quotes on their own line"
    assert not LOOKS_LIKE_A_FLOW.search(re.sub(r"(?m)^ {4,}", "", prose(page))), "a flow stands outside a fence"
    for block in blocks(page):
        assert re.fullmatch("[a-z]+", block.language), f"{block.place} must name its language, in one word"
        assert block.language == "flow" or not LOOKS_LIKE_A_FLOW.match(block.text), f"{block.place} is a flow"


@pytest.mark.parametrize("block", FLOWS, ids=lambda block: block.place)
def test_a_flow_is_right_and_formatted(block: Block, folder: Path) -> None:
    flow = weir.write_flow(folder, block.text.rstrip())
    env = {name: URLS.get(name, "word") for name in re.findall(r'env\("(\w+)"\)', block.text)}
    commands = [["check"], ["fmt", "--check"]] + [["test"]] * bool(re.search(r'(?m)^test "', block.text))
    for command in commands:
        done = weir.command(*command, flow, env=env)
        assert done.code == 0, done.stdout + done.stderr


def needs_only_the_examples_data(flow: Block) -> bool:
    ends = re.findall(r"\b(?:source|sink) \w+\([^)]*", flow.text)
    is_local = re.compile(r'source file\("(examples/)?data/[^"]*"$|sink (stdout\(|discard\(|file\("\w)')
    return all(map(is_local.match, ends)) and not re.search(r"env\(|://", flow.text)


@pytest.mark.parametrize(
    "block", [flow for flow in FLOWS if flow in OUTPUTS or needs_only_the_examples_data(flow)], ids=lambda b: b.place
)
def test_a_flow_runs_and_gives_what_is_shown(block: Block, folder: Path) -> None:
    assert needs_only_the_examples_data(block), "output is shown for a flow that cannot be run here"
    done = weir.succeed(weir.write_flow(folder, block.text))
    if block in OUTPUTS:
        shown, is_cut, _ = OUTPUTS[block].partition("…")
        assert (done.stdout[: len(shown)] if is_cut else done.stdout) == shown


def stages_beside_flink() -> list[str]:
    tables = re.findall(r"\| Stages \|\n.*\n((?:\|.*\n)+)", read(DOCS / "coming-from-flink.md"))
    assert tables
    return [row.rsplit(" | ", 1)[1].strip("`| ").replace(r"\|", "|") for row in "".join(tables).splitlines()]


@pytest.mark.parametrize("stages", stages_beside_flink())
def test_the_stages_beside_a_flink_idiom_run(stages: str, folder: Path) -> None:
    job = next(block for block in blocks(DOCS / "coming-from-flink.md") if block.language == "flow")
    sales = job.text.split("\n\n")[0]
    _, stats = weir.measure(weir.write_flow(folder, f"{sales}\nsales | {stages}"))
    assert stats["rows_out"] > 0


class Reader:
    """Types a page's commands as its reader would, with standard output on a terminal."""

    SHOWN_PORT = "9464"

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        (folder / "bin").mkdir()
        (folder / "bin/weir").symlink_to(weir.binary())
        self.folder, self.cleanup = folder, cleanup
        self.env = weir.environment({"PATH": f"{folder}/bin:{os.environ['PATH']}", "no_proxy": "*", "TERM": "xterm"})
        self.job: subprocess.Popen[bytes] | None = None
        self.port = "0"

    def type(self, command: str, shown: str) -> None:
        if command.endswith(" &"):
            assert shown == ""
            self.start(command.removesuffix(" &"))
        elif command.startswith("kill "):
            assert self.job
            assert self.output(command.replace("$!", str(self.job.pid))) == shown
            assert self.job.wait(timeout=60) == (-signal.SIGKILL if "-9" in command else 0)
            self.job = None
        else:
            # A reader is slower than a running flow, so a command that only looks is repeated until it agrees.
            looks = self.job is not None and command.startswith(("cat ", "curl "))
            deadline = time.monotonic() + 30 * looks
            while (output := self.output(command)) != shown and time.monotonic() < deadline:
                time.sleep(0.05)
            assert output == shown, command

    def start(self, command: str) -> None:
        """On a free port, which later commands get in place of the one that is shown."""
        log = self.folder / command.split()[-1]
        log.write_text("")
        arguments = ["bash", "-c", "exec " + command.replace(self.SHOWN_PORT, "0")]
        self.job = self.cleanup.enter_context(subprocess.Popen(arguments, cwd=self.folder, env=self.env))
        self.cleanup.callback(self.job.kill)
        deadline = time.monotonic() + 30
        while not (address := re.search(r"listening on http://127\.0\.0\.1:(\d+)/", read(log))):
            assert self.job.poll() is None, read(log)
            assert time.monotonic() < deadline, read(log)
            time.sleep(0.01)
        self.port = address[1]

    def output(self, command: str) -> str:
        """Standard error, which has no timings since it is a pipe, and then what the terminal shows."""
        ours, theirs = pty.openpty()
        with os.fdopen(ours, "rb", buffering=0) as screen:
            with os.fdopen(theirs, "wb") as terminal:
                arguments = ["bash", "-c", command.replace(self.SHOWN_PORT, self.port)]
                done = subprocess.run(
                    arguments, cwd=self.folder, env=self.env, stdout=terminal, stderr=subprocess.PIPE, timeout=60
                )
            drawn = b""
            with suppress(OSError):  # Linux's way to say that a terminal has no more.
                while more := screen.read(4096):
                    drawn += more
        text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", (done.stderr + drawn).decode())
        return weir.without_memory_notices("".join(line.rstrip() + "\n" for line in text.splitlines()))


def test_the_tutorial_goes_as_shown(tmp_path: Path) -> None:
    with ExitStack() as cleanup:
        reader = Reader(tmp_path, cleanup)
        for block in blocks(DOCS / "tutorial.md"):
            if saved := re.search(r"Save this as `(.+?)`:$", block.lead):
                (tmp_path / saved[1]).write_text(block.text, encoding="utf-8")
                continue
            assert (block.language, block.text[:2]) == ("console", "$ "), f"{block.place} is neither saved nor typed"
            for step in re.split(r"(?m)^\$ ", block.text)[1:]:
                command, _, shown = step.partition("\n")
                # The memory budget differs from machine to machine, so a page may show that line or leave it out.
                reader.type(command, weir.without_memory_notices(shown))
        assert reader.job is None, "the tutorial leaves a flow running"


def anchors(page: Path) -> set[str]:
    """As GitHub makes them of headings."""
    found: set[str] = set()
    for heading in re.findall(r"(?m)^#+ (.+)$", prose(page)):
        anchor = re.sub(r"[^\w -]", "", re.sub(r"\]\([^)]*\)", "", heading).lower()).replace(" ", "-")
        numbered = (f"{anchor}-{n}" if n else anchor for n in range(len(found) + 1))
        found.add(next(name for name in numbered if name not in found))
    return found


def links(text: str) -> list[str]:
    outside_code = re.sub(r"`[^`]*`", "", text)
    targets = re.findall(r"\]\(([^)\s]+)", outside_code) + re.findall(r"(?m)^\[[^]]+\]: (\S+)", outside_code)
    return [target for target in targets if not re.match(r"\w+:", target)]


@each_page
def test_links_lead_somewhere(page: Path) -> None:
    def resolves(link: str) -> bool:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(prose(page)) if not resolves(link)] == []


def listed(page: Path) -> set[Path]:
    """What the first cells of its tables link to."""
    return {page.parent / link for link in re.findall(r"(?m)^\| \[[^]]+\]\(([^)]+)\) \|", read(page))}


def test_the_readme_lists_every_page() -> None:
    assert listed(README) == set(DOCS.rglob("*.md"))


def test_every_example_is_listed() -> None:
    assert listed(EXAMPLES / "README.md") == set(EXAMPLES.rglob("*.flow"))


@pytest.mark.parametrize("page", [README, DOCS / "architecture.md"], ids=name_of)
def test_every_crate_is_listed(page: Path) -> None:
    crates = {manifest.parent.name for manifest in ROOT.glob("*/Cargo.toml")} - {"fuzz"}
    table = read(page).partition("\n| Crate |")[2].partition("\n\n")[0]
    assert set(re.findall(r"(?m)^\| `(\w+)` \|", table)) == crates


@each_page
def test_the_paths_that_are_named_exist(page: Path) -> None:
    """And in "`Name` in `path`", the Rust there defines that name."""

    def exists(name: str, path: Path) -> bool:
        if not name or not path.exists():
            return path.exists()
        definition = re.compile(rf"\b(fn|struct|enum|trait|const) {name}\b")
        return any(definition.search(read(file)) for file in (path.rglob("*.rs") if path.is_dir() else [path]))

    path = r"(?:dsl|values|planner|exec|connectors|flink|library|cli|tests|scripts|examples)/[\w./-]*"
    named = re.findall(rf"(?:`(\w+)`\s+in\s+)?`({path})`", prose(page))
    assert [(name, path) for name, path in named if not exists(name, ROOT / path)] == []
