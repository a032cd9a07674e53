//! `dump` and `exec`, which need neither SSH nor a working cluster.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use careen_cluster::Output;
use careen_components::archive;
use careen_core::shell::quoted;
use careen_core::{Context, Failure, Reporter, Result};
use flate2::read::GzDecoder;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::design::Identity;
use super::observe::{Instance, instances};
use super::ssm;
use careen_aws_sdk::Aws;
use careen_aws_sdk::calls::call;

const INSTANCES_AT_ONCE: usize = 8;
const LARGEST_DUMP: u64 = 1 << 30;

pub(super) async fn console(aws: &Aws, id: &str) -> Result<String> {
    let request = aws.ec2().get_console_output().instance_id(id);
    // Only Nitro instances have the latest. Others have what was there minutes ago.
    let found = match call!(request.clone().latest(true)) {
        Err(error) if !error.is_denial() => call!(request)?,
        found => found?,
    };
    let encoded: String = found.output().unwrap_or_default().split_whitespace().collect();
    Ok(String::from_utf8_lossy(&STANDARD.decode(encoded)?).into_owned())
}

/// It fails only if nothing could be had of any instance.
pub(super) async fn dump(aws: &Aws, cluster: &Identity, target: &Path, reporter: &Reporter) -> Result<()> {
    let one = async |Instance { id, group, .. }: Instance| {
        let (folder, step) =
            (target.join(&id), reporter.start(&id, format!("Collecting the logs of {id}, of {group}")));
        fs_err::create_dir_all(&folder)?;
        let unpack = |logs: Vec<u8>| archive::unpack(&logs, &folder, &mut { LARGEST_DUMP });
        if let Err(failure) = ssm::collect(aws, &id, careen_cluster::dump::HOST_SCRIPT).await.and_then(unpack) {
            let hint = failure.hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default();
            step.warn(format!("the dump has only the console of {id}: {failure}{hint}"));
            fs_err::write(folder.join("errors.txt"), format!("{failure}\n"))?;
            let text = console(aws, &id).await.inspect_err(|failure| step.warn(format!("nor that: {failure}")))?;
            fs_err::write(folder.join("console.log"), text)?;
        }
        step.finish();
        Result::<()>::Ok(())
    };
    let outcomes = stream::iter(instances(aws, cluster).await?).map(one).buffer_unordered(INSTANCES_AT_ONCE);
    outcomes.collect::<Vec<_>>().await.into_iter().reduce(Result::or).context("the cluster has no instance")?
}

/// `node` is an instance's id, or the name of a group of one.
pub(super) async fn exec(aws: &Aws, cluster: &Identity, node: &str, command: &[String]) -> Result<Output> {
    let all = instances(aws, cluster).await?;
    let Ok(Instance { id, .. }) = all.iter().filter(|it| it.id == node || it.group == node).exactly_one() else {
        let known = all.iter().map(|it| format!("{} ({})", it.id, it.group)).join(", ");
        let failure = Failure::bad_input(format!("{node} does not name one running instance of {}", cluster.name));
        return Err(failure.hint(format!("its instances are: {known}")));
    };
    let words = command.iter().map(|word| quoted(word)).join(" ");
    let script = format!("(cd / && exec -- {words}) >stdout 2>stderr; echo $? >code");
    let results = ssm::collect(aws, id, &script).await.with_context(|| format!("could not run the command on {id}"))?;
    let mut files = super::small_tar::unpack(GzDecoder::new(&results[..]))?;
    let mut file = |name| files.remove(name).with_context(|| format!("the instance sent no {name}"));
    Ok(Output {
        code: String::from_utf8(file("code")?)?.trim().parse()?,
        stdout: file("stdout")?,
        stderr: file("stderr")?,
    })
}
