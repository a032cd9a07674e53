//! `careen addon approve`.

use careen_addons::operator::Approver;
use careen_api::addon::Addon;
use careen_core::{Failure, Reporter, Result};

use super::{ask, connect};
use crate::args::addon::Approve;
use crate::output;

pub(super) async fn run(arguments: &Approve, reporter: &Reporter) -> Result<()> {
    let (approver, limit) = (Approver::new(connect(&arguments.common).await?), arguments.timeout.0);
    for Addon { name, .. } in super::selection::chosen(arguments.name.as_ref(), arguments.file.as_deref(), reporter)? {
        let mut pending = approver.prompt(&name, limit).await?;
        if pending.is_none() {
            reporter.note(format!("{name} is not waiting for approval"));
        }
        while let Some(prompt) = pending.take() {
            output::data(&arguments.common.output, &prompt, || prompt.to_string())?;
            match &arguments.digest {
                Some(digest) if *digest != prompt.digest => {
                    let failure =
                        Failure::new(format!("the request of {name} is no longer {digest}, so nothing was granted"));
                    return Err(failure.hint("read the new one, and pass its digest"));
                }
                _ if arguments.dry_run => break,
                None if !arguments.yes => ask()?,
                _ => {}
            }
            approver.grant(&prompt, limit).await?;
            reporter.note(format!("Approved {name}"));
            if arguments.no_wait {
                break;
            }
            // Only the second part of the same request may follow on one --yes.
            match approver.next_prompt(&prompt, limit).await? {
                Some(next) if prompt.partial && arguments.digest.is_none() => pending = Some(next),
                Some(_) => reporter.note(format!("{name} now asks for more; run the command again to see it")),
                None => {}
            }
        }
    }
    Ok(())
}
