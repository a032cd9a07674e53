//! Loads rules into a network namespace, with the `nft` of kube-proxy's image, since the host may have none.

use std::process::Stdio;

use careen_core::{Context, Failure, Result};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::paths::Paths;
use crate::system::{NetworkNamespace, SEARCH_PATH};

/// Makes `content` the whole of one table, in one transaction. Without content the table goes.
pub(super) async fn replace_table(
    paths: &Paths,
    namespace: &NetworkNamespace,
    table: &str,
    content: &str,
) -> Result<()> {
    let mut script = format!("table inet {table}\ndelete table inet {table}\n");
    if !content.is_empty() {
        script += &format!("table inet {table} {{\n{content}}}\n");
    }
    let mut nft = Command::new("chroot");
    nft.env("PATH", SEARCH_PATH).arg(paths.programs().join("opt/careen/iptables")).args(["/usr/sbin/nft", "-f", "-"]);
    nft.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut nft = namespace.run(|| nft.spawn()).context("could not run nft")?;
    let mut input = nft.stdin.take().context("nft has no input")?;
    // If it does not read, it has ended, and says why.
    let (_, output) = tokio::join!(async move { input.write_all(script.as_bytes()).await }, nft.wait_with_output());
    match output? {
        output if output.status.success() => Ok(()),
        output => Err(Failure::new(format!("could not load the rules of {table}"))
            .because(String::from_utf8_lossy(&output.stderr).trim())
            .hint("run `careen doctor`")),
    }
}
