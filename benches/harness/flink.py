"""Installs Apache Flink under the cache folder, and runs SQL on it in one process, tuned."""

import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benches.harness import process
from benches.harness.bench import CACHE, CORES, Bench, BenchError, once, scratch

VERSION = "2.3.0"
# The fastest of the set-ups tried: G1 and a mini-batch of 200,000 were both slower.
JVM = ["-Xms8g", "-Xmx8g", "-XX:+UseParallelGC"]
TUNED = [
    "table.exec.mini-batch.enabled=true",
    "table.exec.mini-batch.allow-latency=2s",
    "table.exec.mini-batch.size=5000",
    "table.optimizer.agg-phase-strategy=TWO_PHASE",
    "pipeline.object-reuse=true",
]
HEAP = ["state.backend.type=hashmap", *TUNED]
ROCKSDB = ["state.backend.type=rocksdb", *TUNED]
COMMON = [
    f"parallelism.default={CORES}",
    "taskmanager.memory.managed.size=4g",
    "restart-strategy.type=none",
]
CHECKPOINTS = ["execution.checkpointing.interval=10s", "execution.checkpointing.incremental=true"]
COPY_JAR = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"


@dataclass(frozen=True)
class Run:
    # Each INSERT's time by Flink's own clock, which leaves out starting the JVM and planning.
    job_seconds: list[float]
    # Of the whole JVM.
    peak_mib: float

    @property
    def seconds(self) -> float:
        return sum(self.job_seconds)


@dataclass(frozen=True)
class Flink:
    home: Path
    jars: list[Path]

    def command(
        self, folder: Path, sql: str, options: Sequence[str], jvm: Sequence[str] = JVM, checkpoints: bool = True
    ) -> list[str | Path]:
        """Keeps the script, checkpoints and temporary files in `folder`. A later option wins over an earlier one."""
        script = folder / "job.sql"
        script.write_text(sql + "\n")
        opens = re.findall(r"--add-(?:opens|exports)=\S+", (self.home / "conf/config.yaml").read_text())
        classes = ":".join(map(str, [self.home / "lib/*", *self.jars]))
        java = ["java", *jvm, *opens, f"-Djava.io.tmpdir={folder}", "-cp", classes]
        settings = [*COMMON, f"execution.checkpointing.dir={(folder / 'checkpoints').as_uri()}"]
        if checkpoints:
            settings += CHECKPOINTS
        return [*java, Path(__file__).with_name("FlinkRun.java"), script, *settings, *options]

    def run(
        self, sql: str, options: Sequence[str], timeout: float = process.TIMEOUT_SECONDS, jvm: Sequence[str] = JVM
    ) -> Run:
        """Each statement ends with `;` and a line break. INSERTs run one after another."""
        with scratch() as folder:
            text, usage = process.capture(self.command(folder, sql, options, jvm), timeout)
        seconds = job_seconds(text)
        if not seconds:
            raise BenchError(f"Flink ran no job for:\n{sql}")
        return Run(seconds, usage.peak_mib)


def job_seconds(output: str) -> list[float]:
    """Finds the time of each INSERT in what `FlinkRun.java` printed."""
    return [float(found) for found in re.findall(r"^job seconds: (\S+)$", output, re.MULTILINE)]


def install(bench: Bench, version: str = VERSION, jars: Sequence[str] = ()) -> Flink:
    """`jars` are Maven coordinates, `group:artifact:version`. Their dependencies are not fetched."""
    folder = CACHE / "bench"
    home = once(folder / f"flink-{version}", partial(_unpack, version))
    paths = [once(folder / "jars" / f"{jar.replace(':', '-')}.jar", partial(_fetch_jar, jar)) for jar in jars]
    bench.versions["Flink"] = version
    bench.versions["Java"] = process.capture(["java", "--version"])[0].splitlines()[0]
    bench.versions.update({jar.split(":")[1]: jar.split(":")[2] for jar in jars})
    return Flink(home, paths)


def _unpack(version: str, home: Path) -> None:
    """Flink's own Python packages hold the whole distribution: one has its settings, the other its jars."""
    for package, part in (("apache-flink", "conf"), ("apache-flink-libraries", "lib")):
        with scratch() as folder:
            pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--target", str(folder)]
            process.measure([*pip, f"{package}=={version}"])
            shutil.copytree(folder / "pyflink" / part, home / part)


def _fetch_jar(coordinates: str, jar: Path) -> None:
    with scratch() as folder:
        process.measure(["mvn", "-B", "-q", COPY_JAR, f"-Dartifact={coordinates}", f"-DoutputDirectory={folder}"])
        shutil.move(next(folder.glob("*.jar")), jar)
