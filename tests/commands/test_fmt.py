"""`weir fmt` changes a flow's layout, and nothing else."""

import re
import shutil
from pathlib import Path
from random import Random

import pytest

from tests.reference.compare import difference
from tests.reference.data_files import write_file
from tests.reference.flow_text import flow_text
from tests.reference.interpreter import interpret
from tests.reference.model import side_inputs
from tests.reference.random_flows import random_case
from tests.support import weir
from tests.support.paths import EXAMPLES

UNTIDY = "a|filter x>1\n"
TIDY = "a | filter x > 1\n"
LONG = "x" * 100

LAYOUTS = {
    "operators": (
        "a|derive b=- x*( y- -1 ),c=r . f [ 1 ],d=not(x in(1,2)),e=cast (x as decimal (9,2)),f=[ $p ]",
        "a | derive b = -x * (y - -1), c = r.f[1], d = not (x in (1, 2)), e = cast(x as decimal(9, 2)), f = [$p]\n",
    ),
    "statements": (
        '\n\n  set  batch.rows=1_000\n\n\n\nparam\tp={}\nlet a=source file( "x" ){n:int not null,t:[ string ]}\n\n',
        'set batch.rows = 1_000\n\nparam p = {}\nlet a = source file("x") { n: int not null, t: [string] }\n',
    ),
    "quotes": (
        'a|select `x  #|`="a,b  # \\" |",y=\'\\d{1,2}\',名=1',
        'a | select `x  #|` = "a,b  # \\" |", y = \'\\d{1,2}\', 名 = 1\n',
    ),
    "words as columns": ("a|select filter=window-1,source", "a | select filter = window - 1, source\n"),
    "joins": (
        "a|join  left\tasof b  as p on k==p . k and p.t between t and t+1m with(ttl:1h)",
        "a | join left asof b as p on k == p.k and p.t between t and t + 1m with (ttl: 1h)\n",
    ),
    "patterns": (
        "a|match( b { 3 , }(c|d  e ) + ? f{ ,5}? g * h ? i{2,4} not j ){b:x>1}=>{n:count(b)}with(within:1m)",
        "a | match (b{3,} (c | d e)+? f{,5}? g* h? i{2,4} not j) { b: x > 1 } => { n: count(b) } with (within: 1m)\n",
    ),
    "a pattern's bar starts no line": (
        "a|keyBy k\n|match(b|c){b:x>1}=>{n:count()}",
        "a\n| keyBy k\n| match (b | c) { b: x > 1 } => { n: count() }\n",
    ),
    "pipes lead": ("a |\n   keyBy k | dedup first\n\n    | reorder", "a\n| keyBy k\n| dedup first\n| reorder\n"),
    "120 columns": (f"a | filter {LONG} > 123456", f"a | filter {LONG} > 123456\n"),
    "121 columns": (f"a | filter {LONG} > 1234567", f"a\n| filter {LONG} > 1234567\n"),
    "continued": ("let b =\na\n|reduce n=count(),\nm=max(x)", "let b =\n  a\n| reduce n = count(),\n    m = max(x)\n"),
    "braces": (
        "source stdin() {a:int,\n\n\n      b:int}|fold{n:0}(s,r)=>{\n\nn:s.n+1}with(emit:rows)",
        "source stdin() {\n  a: int,\n\n  b: int\n}\n"
        "| fold { n: 0 } (s, r) => {\n    n: s.n + 1\n  } with (emit: rows)\n",
    ),
    "comments": (
        "  #top \n\n\nsource stdin() { # open\n# own\na:int # last\n# below\n} | # pipe\n   # stage\nreorder#end\n#z",
        "#top\n\nsource stdin() {  # open\n  # own\n  a: int  # last\n  # below\n}  # pipe\n"
        "# stage\n| reorder  #end\n#z\n",
    ),
    "tests": (
        'test "t" {given a=[{x:1},{x:-2}] restart expect b=[\n{n:2},\n]}',
        'test "t" {\n  given a = [{ x: 1 }, { x: -2 }]\n  restart\n  expect b = [\n    { n: 2 },\n  ]\n}\n',
    ),
    "windows": ("\ufeff# c\r\na\r\n| reorder\r\n", "# c\na\n| reorder\n"),
    "only a comment": ("# c", "# c\n"),
    "empty": ("\n\n", ""),
}


def write(folder: Path, text: str, name: str = "test.flow") -> Path:
    (folder / name).write_bytes(text.encode())
    return folder / name


def formatted(flow: Path) -> str:
    """Also checks that there is then nothing left to do."""
    for flags in ([], ["--check"]):
        assert weir.command("fmt", *flags, flow) == weir.Run(0, "", "")
    return flow.read_bytes().decode()


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout(name: str, tmp_path: Path) -> None:
    before, after = LAYOUTS[name]
    assert formatted(write(tmp_path, before)) == after


def test_the_examples_are_formatted() -> None:
    assert weir.command("fmt", "--check", *EXAMPLES.rglob("*.flow")) == weir.Run(0, "", "")


def test_the_examples_get_their_indentation_back(tmp_path: Path) -> None:
    for example in EXAMPLES.rglob("*.flow"):
        flow = Path(shutil.copy(example, tmp_path))
        text = flow.read_text(encoding="utf-8")
        flow.write_text("".join(f"\t{line.strip()} \n" for line in text.splitlines()), encoding="utf-8")
        assert formatted(flow) == text


def disarranged(text: str, rng: Random) -> tuple[str, list[str]]:
    """The same flow with stray spaces, line breaks and comments, and those comments."""
    comments: list[str] = []

    def change(found: re.Match[str]) -> str:
        mark = found.group()
        if mark[0] in "\"'`":
            return mark
        if mark == " ":
            return rng.choice([" ", "  ", "\t"])
        if mark == "\n|":
            mark = rng.choice(["\n|", " |", "\n\n   |"])
        if rng.random() < 0.2:
            comments.append(f'# note {len(comments)} | "(')
            return f"{mark} {comments[-1]}\n"
        return mark + rng.choice(["", "", " ", "\n"])

    return re.sub(r""""(?:\\.|[^"\\])*"|'[^']*'|`[^`]*`|\n\||[ ,(\[{]""", change, text), comments


@pytest.mark.parametrize("seed", range(100))
def test_generated_flows_keep_their_meaning(seed: int, tmp_path: Path) -> None:
    case = random_case(seed)
    for pipeline in [case.pipeline, *side_inputs(case.pipeline)]:
        for index in range(len(pipeline.source.files)):
            write_file(pipeline.source, index, tmp_path)
    text, comments = disarranged(flow_text(case.pipeline, reads_rejects=case.reads_rejects), Random(seed))
    flow = write(tmp_path, text)
    assert re.findall(r"# note .*", formatted(flow)) == comments
    assert not difference(weir.succeed(flow).rows, interpret(case.pipeline).rows, ordered=case.ordered)


def test_check_names_the_files_and_changes_none(tmp_path: Path) -> None:
    write(tmp_path, TIDY, "good.flow")
    bad = write(tmp_path, TIDY + UNTIDY, "bad.flow")
    done = weir.command("fmt", "--check", "good.flow", "bad.flow", cwd=tmp_path)
    assert (done.code, done.stdout) == (1, "")
    assert "bad.flow:2: not formatted" in done.stderr
    assert "good.flow" not in done.stderr
    assert bad.read_text() == TIDY + UNTIDY


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a|filter x >\n", "wrong.flow:1:"), (b"a|fitler x\n", "did you mean `filter`"), (b"\xff", "cannot read wrong")],
)
def test_a_wrong_file_is_left_alone_and_the_others_are_done(content: bytes, message: str, tmp_path: Path) -> None:
    (tmp_path / "wrong.flow").write_bytes(content)
    other = write(tmp_path, UNTIDY)
    done = weir.command("fmt", "wrong.flow", "missing.flow", other, cwd=tmp_path)
    assert done.code == 2
    assert message in done.stderr
    assert "cannot read missing.flow" in done.stderr
    assert ((tmp_path / "wrong.flow").read_bytes(), other.read_text()) == (content, TIDY)


def test_a_result_that_would_not_parse_is_not_written(tmp_path: Path) -> None:
    # The added spaces would take it past the limit on a flow's length.
    text = "param p=[" + '"abcdef",' * 110_000 + "]\n"
    flow = write(tmp_path, text)
    done = weir.command("fmt", flow)
    assert done.code == 2
    assert "test.flow: once formatted" in done.stderr
    assert flow.read_text() == text


def test_the_file_is_replaced_whole_and_keeps_its_mode_and_links(tmp_path: Path) -> None:
    flow, link = write(tmp_path, UNTIDY), tmp_path / "link.flow"
    flow.chmod(0o664)
    link.symlink_to(flow.name)
    with flow.open() as reader:
        assert formatted(link) == TIDY
        assert reader.read() == UNTIDY
    assert link.is_symlink()
    assert flow.stat().st_mode & 0o777 == 0o664
    assert set(tmp_path.iterdir()) == {flow, link}


def test_a_formatted_file_is_not_touched(tmp_path: Path) -> None:
    flow = write(tmp_path, TIDY)
    before = flow.stat()
    formatted(flow)
    assert (flow.stat().st_ino, flow.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_read_only_file_is_refused(tmp_path: Path) -> None:
    flow = write(tmp_path, UNTIDY)
    flow.chmod(0o444)
    done = weir.command("fmt", flow)
    assert (done.code, flow.read_text()) == (1, UNTIDY)
    assert "read-only" in done.stderr
