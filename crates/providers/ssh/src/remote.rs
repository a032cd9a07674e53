//! `exec`, `dump` and `image load`, which need neither careen on the hosts nor a working cluster.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::rc::Rc;

use careen_api::cluster::ClusterFile;
use careen_cluster::ClusterFolder;
use careen_cluster::dump::{Dump, HOST_SCRIPT};
use careen_cluster::each;
use careen_components::archive;
use careen_components::image_archive::Layout;
use careen_core::{Context, Failure, Reporter, Result};
use itertools::Itertools;

use crate::hosts::{Hosts, ssh_of};
use crate::layout::ADMIN_KUBECONFIG;
use crate::session::Session;
use crate::ssh::{Destination, as_root};
use crate::transfer::{IMPORT_IMAGES, stream_to};

const LARGEST_DUMP: u64 = 1 << 30;
const COLLECT: &str =
    r#"folder=$(mktemp -d); trap 'rm -rf "$folder"' EXIT; cd "$folder"; sh -c "$1" >/dev/null; tar -czf - ."#;

fn unknown<'a>(node: &str, mut known: impl Iterator<Item = &'a String>) -> Failure {
    Failure::bad_input(format!("there is no node {node}")).hint(format!("the nodes are: {}", known.join(", ")))
}

/// Replaces this process with ssh, and so returns only with a failure. `file` has every host's name.
pub(crate) fn exec(file: &ClusterFile, node: &str, command: &[OsString]) -> Result<std::convert::Infallible> {
    let ssh = ssh_of(file)?;
    let host = ssh.hosts.iter().find(|host| host.name.as_deref() == Some(node));
    let host = host.ok_or_else(|| unknown(node, ssh.hosts.iter().filter_map(|host| host.name.as_ref())))?;
    let words: Option<Vec<_>> = command.iter().map(|word| word.to_str()).collect();
    let words = words.ok_or_else(|| Failure::bad_input("a command for a host must be UTF-8"))?;
    // env would take a command with = in its name for a variable.
    let start = format!(r#"export KUBECONFIG={ADMIN_KUBECONFIG}; exec "$@""#);
    let line = as_root(["sh", "-c", &start, "careen"].into_iter().chain(words));
    let terminal = if std::io::stdin().is_terminal() && std::io::stdout().is_terminal() { "-t" } else { "-T" };
    let destination = Destination { address: host.address.clone(), config_file: ssh.config_file.clone() };
    Err(destination.command(&[terminal], &line).exec()).context("could not run ssh")
}

/// A host that is away, and an API server that is, each cost only their own share.
pub(crate) async fn dump(folder: &ClusterFolder, file: &ClusterFile, target: &Path, reporter: &Reporter) -> Result<()> {
    let (dump, hosts) = (Dump::begin(target, &std::env::temp_dir())?, Hosts::look(folder.name(), file).await?);
    if hosts.members.is_empty() {
        hosts.finished_state(folder.name())?;
    }
    let collect = async |(node, host): (&String, &Rc<Session>)| {
        let (place, step) =
            (dump.nodes_folder().join(node), reporter.start(node, format!("Collecting the logs of {node}")));
        fs_err::create_dir_all(&place)?;
        let unpack = |logs: Vec<u8>| archive::unpack(&logs, &place, &mut { LARGEST_DUMP });
        match host.run(COLLECT, &[HOST_SCRIPT]).await.and_then(unpack) {
            Ok(()) => step.finish(),
            Err(failure) => step.warn(format!("the dump lacks the logs of {node}: {failure}")),
        }
        Ok(())
    };
    let (logs, objects) = futures::join!(each(&hosts.members, collect), dump.add_objects(folder));
    hosts.missing.iter().for_each(|(node, why)| reporter.warn(format!("the dump lacks the logs of {node}: {why}")));
    if let Err(failure) = objects {
        reporter.warn(format!("the dump lacks the API server's objects: {failure}"));
    }
    dump.finish().and(logs)
}

pub(crate) async fn load_image(
    (name, file): (&str, &ClusterFile),
    source: &Path,
    nodes: &[String],
    reporter: &Reporter,
) -> Result<Vec<String>> {
    let ((layout, _files), hosts) = (Layout::of_user(source).await?, Hosts::look(name, file).await?);
    let state = hosts.finished_state(name)?;
    let chosen = if nodes.is_empty() { state.hosts.keys().collect_vec() } else { nodes.iter().unique().collect() };
    let session = |node: &String| match (hosts.members.get(node), hosts.missing.get(node)) {
        (Some(host), _) => Ok((node.clone(), host)),
        (_, Some(why)) => {
            Err(why.clone().within(format!("could not reach {node}")).hint("name the others with --node"))
        }
        _ => Err(unknown(node, state.hosts.keys())),
    };
    let load = async |(node, host): (String, &Rc<Session>)| {
        let layout = layout.clone();
        let import = |_| stream_to(host, IMPORT_IMAGES, &[], move |to| layout.write(to, |_| false));
        reporter.step(&node, format!("Loading {} into {node}", source.display()), import).await
    };
    each(chosen.into_iter().map(session).collect::<Result<Vec<_>>>()?, load).await?;
    Ok(layout.names)
}
