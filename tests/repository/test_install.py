"""The archive, completions and manual pages, and the commands in the systemd unit and the Kubernetes manifest."""

import re
import shlex
import subprocess
import tomllib
from collections.abc import Iterator
from configparser import ConfigParser
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
import yaml

from tests.support import weir
from tests.support.listening import ADDRESS, Served
from tests.support.paths import ROOT

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]


def output(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("dist")
    archive = output(ROOT / "scripts/dist", "--binary", weir.binary(), "--out", folder).strip()
    output("tar", "-xzf", archive, cwd=folder)
    [top] = (path for path in folder.iterdir() if path.is_dir())
    assert Path(archive).name == f"{top.name}.tar.gz"
    return top


def test_the_archive_holds_all_that_a_user_needs(unpacked: Path) -> None:
    assert unpacked.name.startswith(f"weir-{VERSION}-")
    assert {path.name for path in unpacked.iterdir()} == {
        *("bin", "share", "docs", "examples", "deploy", "LICENSE", "README.md")
    }
    assert "Apache License" in (unpacked / "LICENSE").read_text()
    for name in ("docs/install.md", "deploy/weir@.service", "deploy/kubernetes.yaml", "deploy/Dockerfile"):
        assert (unpacked / name).read_bytes() == (ROOT / name).read_bytes()


def test_the_archive_has_the_licences_of_what_is_compiled_in(unpacked: Path) -> None:
    folder = unpacked / "share/licenses/weir"
    assert re.search(r"^arrow v\S+ Apache-2.0$", (folder / "INDEX").read_text(), re.MULTILINE)
    for pattern in ("arrow-[0-9]*/NOTICE*", "*/librdkafka/LICENSE", "*/rocksdb/LICENSE.Apache", "*/openssl/LICENSE*"):
        assert list(folder.glob(pattern)), pattern


def test_the_archive_s_examples_run_with_its_own_data(unpacked: Path, tmp_path: Path) -> None:
    flows = sorted(unpacked.glob("examples/*.flow"))
    assert [flow.name for flow in flows] == sorted(flow.name for flow in ROOT.glob("examples/*.flow"))
    for flow in flows:
        assert weir.json_lines(output(unpacked / "bin/weir", "run", flow, cwd=tmp_path)), flow


def test_the_archive_s_completions_know_commands_and_flags(unpacked: Path) -> None:
    def complete(*words: str) -> list[str]:
        script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _weir weir "${@: -1}" "${@: -2:1}"'
        file = unpacked / "share/bash-completion/completions/weir"
        return output("bash", "-c", script + '; echo "${COMPREPLY[@]}"', file, "weir", *words).split()

    assert complete("ex") == ["explain"]
    assert complete("run", "--acc") == ["--accept-state-loss"]
    for name in ("zsh/site-functions/_weir", "fish/vendor_completions.d/weir.fish"):
        assert "accept-state-loss" in (unpacked / "share" / name).read_text()


def test_the_archive_has_each_manual_page_that_the_first_names(unpacked: Path) -> None:
    pages = {path.stem: path.read_text().replace("\\-", "-") for path in unpacked.glob("share/man/man1/*.1")}
    assert set(re.findall(r"(weir-\w+)\(1\)", pages["weir"])) == set(pages) - {"weir"}
    assert "--accept-state-loss" in pages["weir-run"]
    assert "source generate" in pages["weir"]
    assert weir.command("man").stdout == (unpacked / "share/man/man1/weir.1").read_text()


@contextmanager
def deployed(root: Path, arguments: list[str], env: weir.Variables = None) -> Iterator[Served]:
    """Runs `weir run FILE …` with its absolute paths under `root`, and on a free port of loopback."""
    moved = [re.sub(r"(^|=)/", rf"\1{root}/", part).replace("0.0.0.0:9464", "127.0.0.1:0") for part in arguments]
    command, flow, *flags = moved
    assert command == "run"
    with weir.start(Path(flow), *flags, env=env) as run:
        run.until(lambda: ADDRESS.search(run.stderr))
        served = Served(run, int(ADDRESS.findall(run.stderr)[0]))
        run.until(lambda: served.get("/readyz").status == 200)
        yield served


def put(root: Path, path: str, text: str) -> Path:
    file = root / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


@pytest.fixture
def unit() -> dict[str, str]:
    """The settings of the service `weir@sales`, by their names in lower case."""
    parser = ConfigParser(interpolation=None)
    parser.read_string((ROOT / "deploy/weir@.service").read_text().replace("%i", "sales"))
    return dict(parser["Service"])


def test_the_unit_s_command_stops_in_order_and_resumes(unit: dict[str, str], tmp_path: Path) -> None:
    program, *arguments = shlex.split(unit["execstart"].replace("$WEIR_FLAGS", "--listen 0"))
    assert program == "/usr/local/bin/weir"
    rows = put(tmp_path, "/etc/weir/in.jsonl", "")
    put(tmp_path, "/etc/weir/sales.flow", 'source file("in.jsonl", follow: true) { x: int }')
    for x in (1, 2):
        weir.append(rows, weir.as_lines([{"x": x}]))
        with deployed(tmp_path, arguments) as served:
            served.run.until(lambda: served.run.rows)
            done = served.run.stop()
        assert (done.code, done.rows) == (0, [{"x": x}])
    assert (tmp_path / "var/lib" / unit["statedirectory"] / "state/checkpoint").is_file()


def test_the_unit_does_not_restart_a_wrong_flow(unit: dict[str, str], tmp_path: Path) -> None:
    assert weir.run(weir.write_flow(tmp_path, "source nothing()")).code == int(unit["restartpreventexitstatus"])


@pytest.fixture
def manifest() -> dict[str, Any]:
    return {each["kind"]: each for each in yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())}


def test_the_manifest_s_command_answers_its_probes_and_keeps_state(manifest: dict[str, Any], tmp_path: Path) -> None:
    [container] = manifest["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    for name, text in manifest["ConfigMap"]["data"].items():
        put(tmp_path, f"{mounts['flow']}/{name}", text)
    [secret] = container["env"]
    with deployed(tmp_path, container["args"], {secret["name"]: "a-token"}) as served:
        for probe in ("livenessProbe", "readinessProbe"):
            assert served.get(container[probe]["httpGet"]["path"]).status == 200
        through_service = {"Host": f"{manifest['Service']['metadata']['name']}:9464"}
        assert served.get("/tables/totals", through_service).status == 401
        served.run.until(
            lambda: served.get("/tables/totals", through_service | {"Authorization": "Bearer a-token"}).json()
        )
        done = served.run.stop()
    assert done.code == 0
    assert {log["level"] for log in weir.json_lines(done.stderr)} == {"INFO"}
    [claim] = manifest["StatefulSet"]["spec"]["volumeClaimTemplates"]
    assert (tmp_path / mounts[claim["metadata"]["name"]].lstrip("/") / "state/checkpoint").is_file()


def test_the_manifest_s_figures_agree(manifest: dict[str, Any]) -> None:
    spec = manifest["StatefulSet"]["spec"]
    [container] = spec["template"]["spec"]["containers"]
    flags = " ".join(container["args"])
    [gibibytes], [port] = re.findall(r"memory=(\d+)GiB", flags), container["ports"]
    assert container["resources"]["limits"]["memory"] == f"{int(gibibytes) * 1536}Mi"
    assert f"--listen=0.0.0.0:{port['containerPort']}" in flags
    assert (spec["replicas"], container["image"]) == (1, f"weir:{VERSION}")
