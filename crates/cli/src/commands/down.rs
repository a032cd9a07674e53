//! `careen down`.

use std::net::{SocketAddr, TcpStream};

use careen_cluster::{Deletion, Home, kubeconfig};
use careen_core::{Failure, Reporter, Result};
use careen_lifecycle::Cluster;

use super::{question, read_cluster_file};
use crate::args::{DEFAULT_CLUSTER, Down};

pub(super) async fn run(Down { name, file, yes }: Down, reporter: &Reporter) -> Result<()> {
    let mut file = file.map(|path| read_cluster_file(&path, reporter)).transpose()?;
    let name = name.or_else(|| file.as_ref()?.name.clone()).unwrap_or_else(|| DEFAULT_CLUSTER.to_owned());
    file.iter_mut().for_each(|file| file.name = Some(name.clone()));
    let home = Home::from_env()?;
    let folder = home.cluster(&name)?;
    let cluster = Cluster::to_remove(&folder, file)?;
    let deletion = cluster.provider.down(question::consent(yes), reporter).await?;
    home.set_pending(&folder, None)?;
    match cluster.file.spec.provider.aws() {
        _ if deletion != Deletion::NothingThere => {}
        Some(aws) => reporter.note(format!("There is no cluster named {name} in {}, so nothing to remove", aws.state)),
        None if cluster.file.spec.provider.abilities().borrows_hosts => {
            reporter.note(format!("There is no cluster named {name} on these hosts, so nothing to remove"));
        }
        None => {
            refuse_if_it_lives_elsewhere(&name, &home)?;
            reporter.note(format!("There is no cluster named {name} on this machine, so nothing to remove"));
        }
    }
    Ok(())
}

/// Its context may have come from another machine, another user or another `CAREEN_HOME`.
fn refuse_if_it_lives_elsewhere(name: &str, home: &Home) -> Result<()> {
    let Some(server) = kubeconfig::server_of_context(name) else { return Ok(()) };
    let hint = match server.trim_start_matches("https://").parse::<SocketAddr>().ok().filter(|it| it.ip().is_loopback())
    {
        Some(address) if TcpStream::connect(address).is_err() => return Ok(()),
        Some(_) => "run `down` as the user, and with the CAREEN_HOME, that made it".to_owned(),
        None => format!(
            "for one on AWS or over SSH, run `careen down -f FILE`; if it is gone, run `kubectl config delete-context {}`",
            kubeconfig::context_name(name)
        ),
    };
    let problem =
        format!("{} has no cluster named {name}, but your kubeconfig has one at {server}", home.path().display());
    Err(Failure::new(problem).hint(hint))
}
