//! A real Kubernetes cluster for each test. This drives the `careen` program, and has no dependencies.
//!
//! ```no_run
//! let cluster = careen_testing::Cluster::start()?;
//! let nodes = cluster.command("kubectl").args(["get", "nodes"]).output()?;
//! assert!(nodes.status.success());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Guarantees
//!
//! - No other test has had the cluster, or will.
//! - It is removed when the [`Cluster`] is dropped, or when the process ends in any way, `kill -9` included.
//! - If that is because of a panic, or after [`Cluster::mark_failed`], its logs are collected first.
//!
//! With `CAREEN_POOL` set to one of `careen pool list`, a cluster is ready almost at once. `ARTIFACTS` names the folder
//! for logs and JUnit reports, and `CAREEN` the program, if it is not on the path.
#![warn(missing_docs)]

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;

/// Holds the cluster until its input ends, and fails unless it was told that the test passed.
const HOLDER: &str = r#"printf '%s\0' "$CAREEN_CLUSTER" "$KUBECONFIG"; read -r verdict; [ "$verdict" = passed ]"#;

/// What careen said when it failed.
pub struct Error(String);

/// As `Display`, so that `unwrap` and a test that returns it both show careen's lines as they are.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.trim_end())
    }
}

impl std::error::Error for Error {}

/// Which cluster to ask for.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    program: Option<OsString>,
    flags: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
}

impl Builder {
    /// A `Cluster` file with its add-ons, or a kind configuration.
    pub fn file(self, path: impl AsRef<Path>) -> Self {
        self.flag("--file=", path.as_ref())
    }

    /// Takes a ready cluster from this pool, or makes one like them if it has none.
    pub fn pool(self, name: &str) -> Self {
        self.flag("--pool=", name)
    }

    /// Clones this snapshot.
    pub fn snapshot(self, name: &str) -> Self {
        self.flag("--snapshot=", name)
    }

    /// The number of nodes beside the control plane.
    pub fn workers(self, count: u32) -> Self {
        self.flag("--workers=", count.to_string())
    }

    /// Such as `1.34.3`, or `1.33`.
    pub fn kubernetes_version(self, version: &str) -> Self {
        self.flag("--kubernetes-version=", version)
    }

    /// Leaves the cluster of a failed test running, until `careen down`.
    pub fn keep_on_failure(self) -> Self {
        self.flag("--keep-on-failure", "")
    }

    /// Sets one of careen's environment variables.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// The `careen` to run.
    pub fn program(mut self, path: impl Into<OsString>) -> Self {
        self.program = Some(path.into());
        self
    }

    /// The last value holds.
    fn flag(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.flags.retain(|flag| !flag.as_encoded_bytes().starts_with(name.as_bytes()));
        self.flags.push([name.as_ref(), value.as_ref()].into_iter().collect());
        self
    }

    fn careen(&self) -> Command {
        let program = self.program.clone().or_else(|| std::env::var_os("CAREEN").filter(|path| !path.is_empty()));
        let mut command = Command::new(program.unwrap_or_else(|| "careen".into()));
        command.envs(self.environment.iter().cloned()).arg("--progress=plain");
        command
    }

    /// Blocks until a pod can run and use DNS.
    pub fn start(self) -> Result<Cluster, Error> {
        let mut command = self.careen();
        command.arg("run").args(&self.flags).args(["--", "sh", "-c", HOLDER]);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut run = spawned.map_err(|error| could_not_run(&command, &error))?;
        let (output, errors) = (run.stdout.take(), run.stderr.take());
        let said = std::thread::spawn(move || {
            let mut said = Vec::new();
            errors.map(|mut errors| errors.read_to_end(&mut said));
            String::from_utf8_lossy(&said).into_owned()
        });
        let mut run = Run { process: run, said: Some(said), has_failed: false };
        let mut fields = output.into_iter().flat_map(|output| BufReader::new(output).split(0).map_while(Result::ok));
        let Some((name, kubeconfig)) = fields.next().zip(fields.next()) else {
            return Err(Error(format!("careen could not start a cluster:\n{}", run.finish())));
        };
        let (name, kubeconfig) = (String::from_utf8_lossy(&name).into_owned(), OsString::from_vec(kubeconfig).into());
        Ok(Cluster { name, kubeconfig, builder: self, run })
    }
}

fn could_not_run(command: &Command, error: &std::io::Error) -> Error {
    let program = command.get_program().display();
    Error(format!("could not run {program}: {error}\nhint: install careen, or set CAREEN to its path"))
}

#[derive(Debug)]
struct Run {
    process: Child,
    said: Option<JoinHandle<String>>,
    has_failed: bool,
}

impl Run {
    /// Returns when the cluster is gone, with all that careen said.
    fn finish(&mut self) -> String {
        if let Some(mut input) = self.process.stdin.take() {
            let _ = writeln!(input, "{}", if self.has_failed { "failed" } else { "passed" });
        }
        let _ = self.process.wait();
        self.said.take().and_then(|said| said.join().ok()).unwrap_or_default()
    }
}

/// A cluster that lasts until this is dropped.
#[derive(Debug)]
#[must_use = "the cluster is removed when this is dropped"]
pub struct Cluster {
    name: String,
    kubeconfig: PathBuf,
    builder: Builder,
    run: Run,
}

impl Cluster {
    /// A cluster of one node, or one from the pool that `CAREEN_POOL` names.
    pub fn start() -> Result<Self, Error> {
        Self::builder().start()
    }

    /// For any other cluster.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Its name in careen's commands.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// An administrator's kubeconfig, with its credentials inline.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A command with `KUBECONFIG` and `CAREEN_CLUSTER` set.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", &self.kubeconfig).env("CAREEN_CLUSTER", &self.name);
        command
    }

    /// Loads an OCI or `docker save` archive into every node.
    pub fn load_image(&self, archive: impl AsRef<Path>) -> Result<(), Error> {
        let mut command = self.builder.careen();
        let output = command.args(["image", "load", "--", &self.name]).arg(archive.as_ref()).output();
        let output = output.map_err(|error| could_not_run(&command, &error))?;
        output.status.success().then_some(()).ok_or_else(|| Error(String::from_utf8_lossy(&output.stderr).into_owned()))
    }

    /// For a test that fails without a panic, such as by returning an error.
    pub fn mark_failed(&mut self) {
        self.run.has_failed = true;
    }
}

impl Drop for Cluster {
    #[expect(clippy::print_stderr, reason = "the test harness shows it with the failed test")]
    fn drop(&mut self) {
        self.run.has_failed |= std::thread::panicking();
        let said = self.run.finish();
        if self.run.has_failed {
            eprint!("{said}");
        }
    }
}
