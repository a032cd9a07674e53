//! From a snapshot to the data folder of a lone member, by etcd's own tool.

use std::path::Path;

use careen_api::yaml;
use careen_core::files::{create_private_folder, if_found, write_atomically};
use careen_core::{Check, Context, Failure, Reporter, Result, Wait};
use jiff::Timestamp;
use serde_json::{Value, to_value};

use crate::crashes::{quote, tail};
use crate::cri::Runtime;
use crate::host::{is_in_path, run};
use crate::layout::MANIFESTS;
use crate::node::start_kubelet;
use crate::plan::images::version_of;
use crate::pod_file::PodFile;
use crate::settings::Node;

const POD: &str = "careen-restore";
/// More than a week of a thousand writes a second. Watchers have seen revisions that the snapshot lacks, and only
/// finding theirs compacted makes them list again.
const REVISION_BUMP: u64 = 1_000_000_000;

/// A call of etcd's tool that makes `data` in a folder from the `etcd.db` there.
pub struct EtcdRestore<'a> {
    pub folder: &'a Path,
    pub name: &'a str,
    pub peer: &'a str,
    /// As for `--initial-cluster`.
    pub members: &'a str,
    /// A new one, so that no member of the old cluster can take this one for its own.
    pub token: &'a str,
}

impl EtcdRestore<'_> {
    pub fn tool_in(image: &str) -> &'static str {
        let version = image.split('@').next().and_then(|name| version_of(name.rsplit(':').next()?));
        if version.is_some_and(|version| version < [3, 6, 0]) { "etcdctl" } else { "etcdutl" }
    }

    pub fn arguments(&self) -> [String; 10] {
        let (Self { name, peer, members, token, .. }, folder) = (self, self.folder.display());
        [
            "snapshot".into(),
            "restore".into(),
            format!("{folder}/etcd.db"),
            format!("--data-dir={folder}/data"),
            format!("--name={name}"),
            format!("--initial-cluster={members}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster-token={token}"),
            format!("--bump-revision={REVISION_BUMP}"),
            "--mark-compacted".into(),
        ]
    }
}

/// `member` appears in `data_dir` in one step.
pub(super) async fn restore(
    snapshot: &mut std::fs::File,
    etcd: &PodFile,
    data_dir: &Path,
    node: &Node,
    step: &Reporter,
) -> Result<()> {
    let (scratch, manifest) = (data_dir.join(POD), Path::new(MANIFESTS).join(format!("{POD}.yaml")));
    if_found(fs_err::remove_file(&manifest))?;
    if_found(fs_err::remove_dir_all(&scratch))?;
    // An earlier run's pod may still be writing to its own.
    let own = scratch.join(format!("{:08x}", fastrand::u32(..)));
    create_private_folder(&own)?;
    std::io::copy(snapshot, &mut fs_err::File::create(own.join("etcd.db"))?)?;

    let flag = |name| etcd.flag(name).with_context(|| format!("etcd's manifest has no --{name}"));
    let (name, peer) = (flag("name")?, flag("initial-advertise-peer-urls")?);
    let (members, token) = (&format!("{name}={peer}"), &format!("{:016x}", fastrand::u64(..)));
    let arguments = EtcdRestore { folder: &own, name, peer, members, token }.arguments();
    if is_in_path("etcdutl") {
        run("etcdutl", &arguments.each_ref().map(String::as_str), None).await?;
    } else {
        let outcome = run_in_pod(&arguments, etcd, (&own, &manifest), node, step).await;
        fs_err::remove_file(&manifest)?;
        outcome.map_err(|failure| failure.hint("if etcd's image lacks the tool, install etcdutl on this host"))?;
    }
    fs_err::rename(own.join("data/member"), data_dir.join("member"))?;
    Ok(fs_err::remove_dir_all(&scratch)?)
}

async fn run_in_pod(
    arguments: &[String],
    etcd: &PodFile,
    (folder, manifest): (&Path, &Path),
    node: &Node,
    step: &Reporter,
) -> Result<()> {
    let tool = EtcdRestore::tool_in(etcd.image());
    // The kubelet would expand $(NAME).
    let command: Vec<_> =
        [tool.to_owned()].into_iter().chain(arguments.iter().map(|word| word.replace('$', "$$"))).collect();
    let mut pod: Value = yaml::from_str(include_str!("restore-pod.yaml"))?;
    pod["metadata"]["name"] = POD.into();
    pod["spec"]["volumes"][0]["hostPath"]["path"] = to_value(folder)?;
    let container = &mut pod["spec"]["containers"][0];
    container["name"] = POD.into();
    container["image"] = etcd.image().into();
    container["command"] = command.into();
    container["volumeMounts"][0]["mountPath"] = to_value(folder)?;
    let (runtime, since) = (Runtime::at(&node.runtime_endpoint)?, Timestamp::now().as_nanosecond());
    write_atomically(manifest, yaml::to_string(&pod)?, 0o600)?;
    start_kubelet(node, step).await?;
    let has_ended = async || {
        let containers = runtime.system_containers().await?;
        Ok(
            match containers
                .iter()
                .find(|it| it.is_static(POD) && it.has_exited() && i128::from(it.created_at) >= since)
            {
                Some(container) => Check::Ready(runtime.status_of(container).await?),
                None => Check::Pending(format!("the kubelet has not run {} to its end", etcd.image())),
            },
        )
    };
    let status =
        Wait::new(format!("{tool} to restore the snapshot"), node.timeouts.upgrade_manifests.0).poll(has_ended).await?;
    if status.exit_code == 0 {
        return Ok(());
    }
    let log = tail(Path::new(&status.log_path)) + &status.message;
    Err(Failure::new(format!("{tool} ended with exit code {}", status.exit_code)).because(quote(tool, &log)))
}
