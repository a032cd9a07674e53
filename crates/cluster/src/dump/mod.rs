//! Dumps go into public CI artifacts. So all is collected in private, and leaves only with its credentials taken out.

mod logs;
mod objects;
mod redact;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use careen_core::{Context, Failure, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;
use walkdir::WalkDir;

use self::logs::Scrubber;
pub use self::objects::object_lists;
use self::redact::Redactor;
use crate::ClusterFolder;

/// A shell script that fills its working folder with the logs of a systemd host.
pub const HOST_SCRIPT: &str = include_str!("host.sh");

/// A `.tar.gz` of what is in `folder`.
pub fn pack(folder: &Path) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive.follow_symlinks(false);
    archive.append_dir_all(".", folder)?;
    Ok(archive.into_inner()?.finish()?)
}

/// One that is dropped, as when its time is up, still writes what it has.
pub struct Dump {
    raw: TempDir,
    /// `None` once it is written.
    target: Option<PathBuf>,
    redactor: Redactor,
}

impl Dump {
    /// `scratch` gets a private folder for the time being.
    pub fn begin(target: &Path, scratch: &Path) -> Result<Self> {
        fs_err::create_dir_all(target).map_err(|error| Failure::from(error).blame_input())?;
        let raw = tempfile::Builder::new()
            .prefix("dump-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(scratch)?;
        fs_err::create_dir(raw.path().join("nodes"))?;
        Ok(Self { raw, target: Some(target.to_owned()), redactor: Redactor::default() })
    }

    pub fn raw_folder(&self) -> &Path {
        self.raw.path()
    }

    /// For a folder of each node's files.
    pub fn nodes_folder(&self) -> PathBuf {
        self.raw.path().join("nodes")
    }

    /// Takes a credential that no object shows out of every file.
    pub fn hide(&mut self, credential: &str) {
        self.redactor.note_secret(credential);
    }

    pub async fn add_objects(&self, cluster: &ClusterFolder) -> Result<()> {
        objects::save(cluster, &self.raw.path().join("objects")).await
    }

    pub fn finish(mut self) -> Result<()> {
        self.publish().context("could not write the dump")
    }

    fn publish(&mut self) -> Result<()> {
        let Some(target) = self.target.take() else { return Ok(()) };
        let (mut documents, mut logs) = (Vec::new(), Vec::new());
        for entry in WalkDir::new(self.raw.path()) {
            let entry = entry?;
            let name = entry.path().strip_prefix(self.raw.path())?.to_owned();
            if entry.file_type().is_dir() {
                fs_err::create_dir_all(target.join(name))?;
            } else if entry.file_type().is_file() && holds_objects(&name) {
                documents.push((name, self.redactor.documents(&String::from_utf8_lossy(&fs_err::read(entry.path())?))));
            } else if entry.file_type().is_file() {
                logs.push(name);
            }
        }
        let scrubber = Scrubber::new(self.redactor.secrets())?;
        let write = |name: &Path, content: &[u8]| fs_err::write(target.join(name), scrubber.scrub(content));
        documents.iter().try_for_each(|(name, text)| write(name, text.as_bytes()))?;
        Ok(logs.iter().try_for_each(|name| write(name, &fs_err::read(self.raw.path().join(name))?))?)
    }
}

impl Drop for Dump {
    fn drop(&mut self) {
        drop(self.publish());
    }
}

/// As [`Dump`], for named files that are in memory.
pub fn without_credentials(mut files: Vec<(String, String)>) -> Result<Vec<(String, Vec<u8>)>> {
    let mut redactor = Redactor::default();
    for (_, text) in files.iter_mut().filter(|(name, _)| holds_objects(Path::new(name))) {
        *text = redactor.documents(text);
    }
    let scrubber = Scrubber::new(redactor.secrets())?;
    Ok(files.into_iter().map(|(name, text)| (name, scrubber.scrub(text.as_bytes()))).collect())
}

fn holds_objects(name: &Path) -> bool {
    name.extension().is_some_and(|it| it == "yaml") || name.iter().any(|part| part == "manifests")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_credential_leaves_and_what_tells_of_a_failure_stays() {
        let container = json!({
            "image": "registry.example/shop:production",
            "command": ["/bin/shop", "--password", "LEAK-one", "--dsn=user:LEAK-two@db", "-pLEAK-3"],
            "args": ["sh", "-c", "login LEAK-four"],
            "env": [{"name": "DB", "value": "LEAK \"five\""}, {"name": "STAGE", "value": "production"}, {"name": "N", "value": "1"}],
            "livenessProbe": {"httpGet": {"path": "/up?key=LEAK-six", "httpHeaders": [{"name": "X", "value": "LEAK-seven"}]}},
        });
        let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "LEAK-8", "deployment.kubernetes.io/revision": "7"});
        let pod =
            json!({"metadata": {"name": "shop", "annotations": annotations}, "spec": {"containers": [container]}});
        let volume = json!({"spec": {"mountOptions": ["pass=LEAK-9"], "csi": {"volumeAttributes": {"a": "LEAK-10"}}}});
        let flags = [
            "kube-apiserver",
            "--authorization-mode=Node,RBAC",
            "--tls-private-key-file=/pki/a.key",
            "--oidc-secret=LEAK-11",
        ];
        let server = json!({"metadata": {"labels": {"tier": "control-plane", "component": flags[0]}}, "spec": {"containers": [{"command": flags}]}});
        let log = r#"1 in production: LEAK-one, "LEAK \"five\"", https://ci:LEAK-12@proxy, Auth:&{Username:ci Password:LEAK-13}
            container &Container{Name:gone,Env:[]EnvVar{EnvVar{Name:A,Value:LEAK-14,},},} start failed in pod gone: no such image
            --token leak00.leak0123456789ab"#;
        let files = [
            ("objects/pods.yaml", json!({"items": [pod, volume]}).to_string()),
            ("nodes/a/manifests/server", server.to_string()),
            ("nodes/a/manifests/broken", "env: [LEAK-15".into()),
            ("nodes/a/kubelet.log", log.into()),
        ];
        let files = without_credentials(files.map(|(name, text)| (name.into(), text)).into()).unwrap();
        let all: String = files.into_iter().map(|(_, text)| String::from_utf8(text).unwrap()).collect();
        assert!(!all.to_uppercase().contains("LEAK"), "{all}");
        for kept in [
            "/bin/shop",
            "--dsn=",
            "name: DB",
            "revision: \"7\"",
            flags[1],
            flags[2],
            "1 in production",
            "no such image",
        ] {
            assert!(all.contains(kept), "no {kept} in {all}");
        }
    }
}
