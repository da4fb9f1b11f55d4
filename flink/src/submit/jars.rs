//! Provides the jars that a job needs: weir's own, Flink's client, and the connectors.
//!
//! The Java sources of weir's jar are embedded in the binary. Maven builds or fetches each jar once, into the user's
//! cache. It works in a scratch folder and the result is then renamed, so whatever is in the cache is complete. A file
//! lock keeps two processes from working there at once.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use weir_exec::{Error, Result};
use xxhash_rust::xxh3::Xxh3;

use crate::Script;
use crate::script::ConnectorLibrary;

/// The version of Flink that the tests run on. Jars are prepared for it when there is no cluster to ask.
pub(super) const TESTED_FLINK_VERSION: &str = "2.2.1";
const DEPENDENCY_PLUGIN: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1";

/// The versions of the connectors that go with one minor release of Flink.
struct ConnectorVersions {
    /// The start of the Flink versions that these apply to.
    flink_prefix: &'static str,
    kafka: &'static str,
    jdbc: &'static str,
}

/// The releases of Flink that weir can submit to.
const CONNECTOR_VERSIONS: [ConnectorVersions; 2] = [
    ConnectorVersions { flink_prefix: "2.2.", kafka: "5.0.0-2.2", jdbc: "4.1.0-2.2" },
    ConnectorVersions { flink_prefix: "2.3.", kafka: "5.1.0-2.3", jdbc: "4.1.0-2.2" },
];
/// The Kafka connector bundles no compression codec, so Zstandard is added. Flink itself has LZ4 and Snappy, and Java
/// has gzip.
const ZSTD_ARTIFACT: &str = "com.github.luben:zstd-jni:1.5.6-10";

/// Embeds the named Java classes and other files of `flink/runner`, each as its path there and its text.
macro_rules! embedded_sources {
    ($($class:literal),*; $($file:literal),*) => {
        [
            $((
                concat!("src/main/java/weir/flink/", $class, ".java"),
                include_str!(concat!("../../runner/src/main/java/weir/flink/", $class, ".java")),
            ),)*
            $(($file, include_str!(concat!("../../runner/", $file))),)*
        ]
    };
}

/// Every file that is needed to build weir's jar.
const RUNNER_SOURCES: &[(&str, &str)] = &embedded_sources!(
    "Aggregates", "Arithmetic", "BadRow", "Clocks", "Column", "Csv", "DecimalMark", "FileFormat", "FileRows", "Fold",
    "Generic", "Json", "Layout", "LookupConnector", "MessageFormat", "Order", "Spelling", "Submit", "Texts", "Times",
    "Values", "Connect", "Infinity", "MessageKey", "CsvRow", "FileText", "Lines";
    "pom.xml", "src/main/resources/META-INF/services/org.apache.flink.table.factories.Factory"
);

/// The paths in the cache of the jars for one job.
pub(super) struct Jars {
    /// The jars that are sent to the cluster: weir's own, and then the connectors.
    pub shipped: Vec<PathBuf>,
    /// A folder with the jars of Flink's client and planner, which run on this machine.
    pub client_folder: PathBuf,
}

impl Jars {
    /// Builds or fetches whatever `script` needs on this version of Flink and the cache lacks. `report_progress` is
    /// told of each such step before it starts.
    pub(super) fn prepare(script: &Script, flink_version: &str, report_progress: &dyn Fn(&str)) -> Result<Jars> {
        let versions = ConnectorVersions::for_flink(flink_version)?;
        let cache = cache_folder()?;
        fs::create_dir_all(&cache).map_err(Error::io("create", &cache))?;
        let lock = File::create(cache.join("lock")).map_err(Error::io("write in", &cache))?;
        lock.lock().map_err(Error::io("lock", &cache))?;

        let runner = build_runner(&cache, flink_version, report_progress)?;
        let mut shipped = vec![runner.join("weir-flink.jar")];
        for artifact in script.libraries.iter().flat_map(|library| versions.artifacts(*library)) {
            let jar = fetch_artifact(&cache, &artifact, report_progress)?;
            if !shipped.contains(&jar) {
                shipped.push(jar);
            }
        }
        Ok(Jars { shipped, client_folder: runner.join("dependency") })
    }
}

impl ConnectorVersions {
    /// Fails if `flink_version` is not a release that weir can submit to.
    fn for_flink(flink_version: &str) -> Result<&'static ConnectorVersions> {
        let is_release = flink_version.chars().all(|c| c.is_ascii_digit() || c == '.');
        let found = CONNECTOR_VERSIONS.iter().find(|versions| flink_version.starts_with(versions.flink_prefix));
        found.filter(|_| is_release).ok_or_else(|| {
            Error::outside(
                format!("the cluster has Flink {flink_version}, which weir cannot submit to"),
                "use a release of Flink 2.2 or 2.3, or run the script of `weir compile` with the cluster's own \
                 SQL client",
            )
        })
    }

    /// Returns the Maven coordinates of the jars that make up `library`.
    fn artifacts(&self, library: ConnectorLibrary) -> Vec<String> {
        let flink_artifact = |name: &str, version: &str| format!("org.apache.flink:flink-{name}:{version}");
        let database = |connector: &str, driver: &str| {
            vec![
                flink_artifact("connector-jdbc-core", self.jdbc),
                flink_artifact(connector, self.jdbc),
                driver.to_string(),
                "io.openlineage:openlineage-java:1.32.0".to_string(),
                "io.openlineage:openlineage-sql-java:1.32.0".to_string(),
            ]
        };
        match library {
            ConnectorLibrary::Kafka => vec![flink_artifact("sql-connector-kafka", self.kafka), ZSTD_ARTIFACT.into()],
            ConnectorLibrary::MySql => database("connector-jdbc-mysql", "org.mariadb.jdbc:mariadb-java-client:3.5.11"),
            ConnectorLibrary::Postgres => database("connector-jdbc-postgres", "org.postgresql:postgresql:42.7.15"),
        }
    }
}

/// Copies to `folder` the jars that `script` needs when it is run by Flink's SQL client. `report_progress` is told of
/// anything that has to be built or fetched first.
pub fn write_jars(script: &Script, folder: &Path, report_progress: &dyn Fn(&str)) -> Result<()> {
    fs::create_dir_all(folder).map_err(Error::io("create", folder))?;
    for jar in Jars::prepare(script, TESTED_FLINK_VERSION, report_progress)?.shipped {
        fs::copy(&jar, folder.join(jar.file_name().unwrap_or_default())).map_err(Error::io("write in", folder))?;
    }
    Ok(())
}

fn cache_folder() -> Result<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    match chosen.or_else(|| Some(std::env::home_dir()?.join(".cache"))) {
        Some(cache) => Ok(cache.join("weir/submit")),
        None => Err(Error::outside("there is no folder for Flink's jars", "set XDG_CACHE_HOME")),
    }
}

/// Builds weir's jar unless the cache has it, and returns the folder that holds it. The folder's name has a hash of the
/// sources, so a changed source gives a new build.
fn build_runner(cache: &Path, flink_version: &str, report_progress: &dyn Fn(&str)) -> Result<PathBuf> {
    let mut hash = Xxh3::new();
    for (_, text) in RUNNER_SOURCES {
        hash.update(text.as_bytes());
    }
    let built = cache.join(format!("flink-{flink_version}-{:016x}", hash.digest()));
    if !built.exists() {
        report_progress(&format!(
            "fetching Flink {flink_version}'s client and building weir's jar with Maven, once, into {}",
            built.display()
        ));
        let scratch = new_scratch_folder(cache)?;
        for (name, text) in RUNNER_SOURCES {
            let path = scratch.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&scratch))
                .and_then(|()| fs::write(&path, text))
                .map_err(Error::io("write", &path))?;
        }
        let copy = format!("{DEPENDENCY_PLUGIN}:copy-dependencies");
        run_maven(
            &scratch,
            &[
                &format!("-Dflink.version={flink_version}"),
                "-Dmaven.test.skip",
                "package",
                &copy,
                "-DincludeScope=runtime",
            ],
        )?;
        fs::rename(scratch.join("target"), &built).map_err(Error::io("create", &built))?;
    }
    Ok(built)
}

/// Fetches a jar unless the cache has it, and returns its path. `artifact` is `group:name:version`.
fn fetch_artifact(cache: &Path, artifact: &str, report_progress: &dyn Fn(&str)) -> Result<PathBuf> {
    let name = format!("{}.jar", artifact.split(':').skip(1).collect::<Vec<_>>().join("-"));
    let jar = cache.join(&name);
    if !jar.exists() {
        report_progress(&format!("fetching {artifact} with Maven, once"));
        let scratch = new_scratch_folder(cache)?;
        run_maven(
            &scratch,
            &[&format!("{DEPENDENCY_PLUGIN}:copy"), &format!("-Dartifact={artifact}"), "-DoutputDirectory=."],
        )?;
        fs::rename(scratch.join(name), &jar).map_err(Error::io("create", &jar))?;
    }
    Ok(jar)
}

/// Makes an empty folder for Maven to work in, so that an interrupted run leaves nothing that looks finished.
fn new_scratch_folder(cache: &Path) -> Result<PathBuf> {
    let scratch = cache.join("draft");
    if scratch.exists() {
        fs::remove_dir_all(&scratch).map_err(Error::io("remove", &scratch))?;
    }
    fs::create_dir(&scratch).map_err(Error::io("create", &scratch))?;
    Ok(scratch)
}

fn run_maven(folder: &Path, arguments: &[&str]) -> Result<()> {
    let mut command = Command::new("mvn");
    command.args(["-B", "-q", "-Dstyle.color=never"]).args(arguments).current_dir(folder).stdin(Stdio::null());
    let output = command.output().map_err(cannot_start("mvn"))?;
    if output.status.success() {
        return Ok(());
    }
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let cause = log.lines().find_map(|line| Some(line.split_once("[ERROR] ")?.1)).unwrap_or(log.trim());
    Err(Error::outside(
        format!("Maven failed: {cause}"),
        "it needs a JDK of version 17 or newer, and a Maven repository in reach",
    ))
}

/// Returns a function that turns the failure to start `program` into an error for the user.
pub(super) fn cannot_start(program: &str) -> impl Fn(std::io::Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::NotFound => Error::outside(
            format!("`{program}` is not on the PATH"),
            "install a JDK of version 17 or newer and Maven; on Debian, `apt install default-jdk-headless maven`",
        ),
        _ => Error::Io { action: format!("start {program}"), source: error },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_class_is_in_the_binary() {
        // The path is relative to the package, where cargo runs tests, as another checkout may have built this binary.
        for file in fs::read_dir("runner/src/main/java/weir/flink").unwrap() {
            let path = file.unwrap().path();
            assert!(RUNNER_SOURCES.iter().any(|(name, _)| path.ends_with(name)), "{path:?}");
        }
    }
}
