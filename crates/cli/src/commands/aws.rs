//! `careen aws`, and what other commands keep in AWS.

use std::pin::Pin;
use std::sync::Arc;

use careen_aws::{Aws, AwsOptions, S3Logs, SweepOptions, SweptResource};
use careen_pool::LogStore;
use careen_runtime::{Reporter, Result};
use clap::{Args, Subcommand};

use crate::args::Output;
use crate::output;

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the resources that have outlived their time, and with --delete, delete them
    Sweep {
        #[command(flatten)]
        aws: AwsOptions,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        options: SweepOptions,
    },
}

pub(crate) type ClientFlags = AwsOptions;

pub(super) async fn run(Arguments { command }: Arguments, reporter: &Reporter) -> Result<()> {
    let Command::Sweep { aws, options, output } = command;
    let report = careen_aws::sweep(&Aws::load(&aws).await, &options, reporter).await?;
    let row = |it: &SweptResource| {
        // A tag may hold any text.
        let name = it.name.as_deref().unwrap_or("-");
        [&it.outcome.name(), &it.region, it.kind, &it.id, name, &it.reason]
            .map(|cell| cell.replace(char::is_control, " "))
    };
    let header = ["OUTCOME", "REGION", "TYPE", "ID", "NAME", "REASON"];
    output::data(&output, &report, || output::table(header, report.notable().map(row)))?;
    reporter.note(report.summary());
    report.verdict()
}

struct S3Store(S3Logs);

impl LogStore for S3Store {
    fn put<'a>(&'a self, key: &'a str, content: Vec<u8>) -> Pin<Box<dyn Future<Output = Result<String>> + Send + 'a>> {
        Box::pin(self.0.put(key, content))
    }
}

pub(super) async fn log_store(location: &str, flags: &ClientFlags) -> Result<Arc<dyn LogStore>> {
    Ok(Arc::new(S3Store(S3Logs::open(location, flags).await?)))
}
