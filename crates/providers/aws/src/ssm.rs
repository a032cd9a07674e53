//! Getting files from an instance through SSM's Run Command alone, whose replies hold 24,000 characters each.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use careen_components::sha256;
use careen_core::{Context, Failure, Result};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use careen_aws_sdk::Aws;
use careen_aws_sdk::calls::{Text, call, if_there};

/// In base64 it fits one reply, beside the line with the size and the digest.
const PIECE: usize = 17_700;
const PIECES_AT_ONCE: usize = 8;
const LARGEST: usize = 64 << 20;
/// An agent that runs takes a command within seconds.
const PICK_UP_LIMIT: Duration = Duration::from_secs(45);

/// Runs `script` as root in an empty folder, and gives what it left there as a checked `.tar.gz`.
pub(super) async fn collect(aws: &Aws, id: &str, script: &str) -> Result<Vec<u8>> {
    let folder = format!("/var/tmp/careen-{:016x}", fastrand::u64(..));
    let piece = |number: usize| format!("tail -c +{} {folder}/all | head -c {PIECE} | base64 -w0", number * PIECE + 1);
    let first = format!(
        "export PATH=$PATH:/usr/local/bin:/usr/sbin; mkdir -m 700 {folder} {folder}/files && cd {folder}/files || exit
         ({script}
         ) </dev/null >/dev/null && tar -czf ../all -- * || {{ tail -c 2000 log >&2; rm -r {folder}; exit 1; }}
         size=$(stat -c %s ../all); echo $size $(sha256sum <../all); {}
         ((size > {PIECE})) || rm -r {folder}",
        piece(0)
    );
    let reply = run(aws, id, &first).await?;
    let [size, digest, _, start] = reply.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err(Failure::new("SSM's reply is cut short"));
    };
    let size: usize = size.parse()?;
    let rest = async {
        if size > LARGEST {
            return Err(Failure::new(format!("it made {size} bytes, and the limit is {} MiB", LARGEST >> 20)));
        }
        let read = async |number| Result::<_>::Ok(STANDARD.decode(run(aws, id, &piece(number)).await?.trim())?);
        stream::iter(1..size.div_ceil(PIECE)).map(read).buffered(PIECES_AT_ONCE).try_concat().await
    };
    let rest = rest.await;
    if size > PIECE {
        drop(run(aws, id, &format!("rm -r {folder}")).await);
    }
    let whole = [STANDARD.decode(start)?, rest?].concat();
    (sha256(&whole) == digest).then_some(whole).context("what arrived does not match its checksum")
}

/// Gives standard output.
async fn run(aws: &Aws, id: &str, script: &str) -> Result<String> {
    let agent_is_down = |why: &str| {
        Failure::new(format!("SSM's agent on {id} is down")).because(why).hint("it needs to run, and a way out to SSM")
    };
    // Encoded, because SSM would fill in anything between double braces.
    let line = format!("bash -c \"$(echo {} | base64 -d)\"", STANDARD.encode(script));
    let (ssm, sent) = (aws.ssm(), Instant::now());
    let request = ssm.send_command().instance_ids(id).document_name("AWS-RunShellScript").timeout_seconds(30);
    let command = match call!(request.parameters("commands", vec![line])) {
        Err(error) if error.code() == Some("InvalidInstanceId") => return Err(agent_is_down("it has not registered")),
        Err(error) if error.is_denial() => return Err(Failure::from(error).within("SSM is denied")),
        other => other?.command.and_then(|it| it.command_id),
    };
    loop {
        sleep((sent.elapsed() / 4).clamp(Duration::from_millis(200), Duration::from_secs(3))).await;
        let found = if_there(call!(ssm.get_command_invocation().instance_id(id).set_command_id(command.clone())))?;
        let (status, found) = (found.as_ref().and_then(|it| it.status_details()), found.as_ref());
        match status.unwrap_or("Pending") {
            "Success" => return Ok(found.and_then(|it| it.standard_output_content()).text().to_owned()),
            "InProgress" | "In Progress" => {}
            "Pending" | "Delayed" if sent.elapsed() < PICK_UP_LIMIT => {}
            status @ ("Pending" | "Delayed" | "Undeliverable" | "DeliveryTimedOut" | "Delivery Timed Out") => {
                return Err(agent_is_down(&format!("the command's status is {status}")));
            }
            status => {
                let errors = found.and_then(|it| it.standard_error_content());
                return Err(Failure::new(format!("the command's status is {status}")).because(errors.text().trim()));
            }
        }
    }
}
