//! Runs each fetch in a process of its own, whose environment holds only what the test put there.
//!
//! Its `PATH` has only stand-in package managers, and it is either offline or given mirrors on loopback.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use careen_components::{Cache, ComponentSet, Settings};
use careen_core::{Event, Reporter, Result};
use tempfile::TempDir;

use super::FakeUpstream;

pub(crate) const VERSION: &str = "1.34.3";
const REPORT_FOLDER: &str = "TEST_REPORT_FOLDER";
const WANTED_VERSION: &str = "TEST_WANTED_VERSION";

const MICROMAMBA: &str = r#"
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" "$2/lib/cni" "$2/conda-meta" && cd "$2"
for file in kubelet kubectl runc coredns kube-apiserver kube-controller-manager kube-scheduler kube-proxy; do
  echo $file >bin/$file
done
touch lib/libseccomp.so.2 lib/cni/bridge lib/cni/host-local lib/cni/loopback
echo '{"name": "coredns", "version": "1.8.4"}' >conda-meta/coredns.json
"#;
const APT_GET: &str = r#"
case "$*" in
  indextargets*) echo 'http://mirror.invalid/debian/ bookworm main' ;;
  *' download '*) touch 'etcd-server_1%3a3.5.16-4_any.deb' ;;
esac
"#;
const DPKG_DEB: &str = r#"
mkdir -p "$3" && cd "$3" && mkdir -p etc usr/bin usr/sbin "usr/lib/$(uname -m)-linux-gnu/xtables"
touch etc/protocols etc/services usr/sbin/xtables-nft-multi usr/sbin/nft usr/sbin/conntrack
for file in containerd containerd-shim-runc-v2 ctr etcd etcdctl catatonit; do echo $file >usr/bin/$file; done
printf '#!/bin/sh\necho slirp4netns "$@"\n' >usr/bin/slirp4netns
"#;

pub(crate) struct Machine {
    folder: TempDir,
    environment: BTreeMap<&'static str, OsString>,
}

impl Machine {
    /// An offline machine with an empty cache.
    ///
    /// A test calls this first: its child process is the same test, which fetches and ends here.
    pub(crate) fn new() -> Self {
        if let Some(folder) = std::env::var_os(REPORT_FOLDER) {
            fetch_and_report(Path::new(&folder));
            std::process::exit(0);
        }
        let folder = tempfile::Builder::new().prefix("careen test ").tempdir().unwrap();
        let mut machine = Self { folder, environment: BTreeMap::new() };
        machine.set("CAREEN_OFFLINE", "1").set(WANTED_VERSION, VERSION);
        for (name, path) in [("CAREEN_CACHE", "cache"), ("PATH", "bin")] {
            machine.set(name, machine.path(path));
        }
        fs_err::create_dir(machine.path("bin")).unwrap();
        for (name, script) in [("micromamba", MICROMAMBA), ("apt-get", APT_GET), ("dpkg-deb", DPKG_DEB)] {
            machine.install(name, script);
        }
        machine
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn set(&mut self, name: &'static str, value: impl Into<OsString>) -> &mut Self {
        self.environment.insert(name, value.into());
        self
    }

    pub(crate) fn want(&mut self, version: &str) -> &mut Self {
        self.set(WANTED_VERSION, version)
    }

    pub(crate) fn connect(&mut self, upstream: &FakeUpstream) -> &mut Self {
        self.connect_to(&upstream.front.url)
    }

    pub(crate) fn connect_to(&mut self, url: &str) -> &mut Self {
        self.set("CAREEN_OFFLINE", "0")
            .set("CAREEN_MIRROR", format!("{url}/mirror/"))
            .set("CAREEN_REGISTRY_MIRROR", url)
    }

    pub(crate) fn install(&self, name: &str, script: &str) {
        let path = self.path("bin").join(name);
        fs_err::write(&path, format!("#!/bin/sh -e\nPATH=/usr/bin:/bin\n{script}")).unwrap();
        fs_err::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    }

    pub(crate) fn restore_micromamba(&self) {
        self.install("micromamba", MICROMAMBA);
    }

    /// For everything but fetching.
    pub(crate) fn cache(&self) -> Cache {
        Cache::new(Settings { cache: self.path("cache"), offline: true, ..Settings::default() })
    }

    pub(crate) fn staged(&self) -> usize {
        fs_err::read_dir(self.path("cache/staging")).unwrap().count()
    }

    pub(crate) fn downloads(&self) -> Vec<PathBuf> {
        fs_err::read_dir(self.path("cache/downloads")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    pub(crate) fn start_fetch(&self) -> Fetch {
        let report = tempfile::tempdir().unwrap();
        let child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
            .env_clear()
            .envs(&self.environment)
            .env(REPORT_FOLDER, report.path())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        Fetch { child, report }
    }

    pub(crate) fn fetch(&self) -> Report {
        self.start_fetch().finish()
    }

    #[track_caller]
    pub(crate) fn wait_until(what: &str, condition: impl Fn() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !condition() {
            assert!(Instant::now() < deadline, "timed out waiting for {what}");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// Dropping it is a `kill -9`.
pub(crate) struct Fetch {
    child: Child,
    report: TempDir,
}

pub(crate) struct Report {
    pub result: Result<ComponentSet>,
    pub events: Vec<Event>,
}

impl Fetch {
    pub(crate) fn has_said(&self, words: &str) -> bool {
        std::fs::read_to_string(self.report.path().join("events")).is_ok_and(|events| events.contains(words))
    }

    pub(crate) fn finish(mut self) -> Report {
        assert!(self.child.wait().unwrap().success());
        let read = |name| fs_err::read_to_string(self.report.path().join(name)).unwrap();
        let events = read("events").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        Report { result: serde_json::from_str(&read("result")).unwrap(), events }
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Report {
    /// The notes and warnings, one to a line.
    pub(crate) fn said(&self) -> String {
        let line = |event: &Event| match event {
            Event::Note { message, .. } | Event::Warning { message, .. } => Some(format!("{message}\n")),
            _ => None,
        };
        self.events.iter().filter_map(line).collect()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn fetch_and_report(folder: &Path) {
    let events = fs_err::File::create(folder.join("events")).unwrap();
    let reporter = Reporter::new(move |event| {
        (&events).write_all((serde_json::to_string(&event).unwrap() + "\n").as_bytes()).unwrap();
    });
    let version = std::env::var(WANTED_VERSION).unwrap().parse().unwrap();
    // Spawned, because callers do that, and it compiles only if the future is `Send`.
    let fetch = tokio::spawn(async move { Cache::new(Settings::from_env()?).ensure(&version, &reporter).await });
    fs_err::write(folder.join("result"), serde_json::to_vec(&fetch.await.unwrap()).unwrap()).unwrap();
}
