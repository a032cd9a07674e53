//! The janitor, against moto behind the proxy.
#![allow(clippy::unwrap_used)]

mod cluster;
mod every_kind;
mod identity;
#[path = "../../../sdk/tests/sdk/rig.rs"]
mod rig;
mod safety;
mod state;

use careen_aws_janitor::{Outcome, SweepOptions, SweepReport};
use careen_aws_sdk::{Aws, Component};
use careen_core::{Reporter, Result};
use clap::{Args, Command, FromArgMatches};

use crate::rig::Account;

/// Sends a request that sets a test up.
macro_rules! make {
    ($request:expr) => {
        careen_aws_sdk::AwsResult::aws(Box::pin($request.send()).await).unwrap()
    };
}
use make;

const IMAGE: &str = "ami-12c6146b";
const ZONE: &str = "us-east-1a";

async fn try_sweep(aws: &Aws, flags: &str) -> Result<SweepReport> {
    let command = SweepOptions::augment_args(Command::new("sweep")).no_binary_name(true).args_override_self(true);
    // The timeout only ends a test that would hang.
    let matches = command.try_get_matches_from(["--timeout=2m"].into_iter().chain(flags.split_whitespace()))?;
    careen_aws_janitor::sweep(aws, &SweepOptions::from_arg_matches(&matches)?, &Reporter::silent()).await
}

async fn delete(account: &Account, flags: &str) -> SweepReport {
    let state = flags.split_whitespace().find(|word| word.starts_with("s3://"));
    try_sweep(&account.aws_as(Component::Janitor, state), &format!("--delete --account {} {flags}", account.id))
        .await
        .unwrap()
}

/// Lines of `TYPE ID`.
fn with(report: &SweepReport, outcome: Outcome) -> Vec<String> {
    report.notable().filter(|row| row.outcome == outcome).map(|row| format!("{} {}", row.kind, row.id)).collect()
}

fn reason<'a>(report: &'a SweepReport, id: &str) -> &'a str {
    &report.resources.iter().find(|row| row.id == id).unwrap_or_else(|| panic!("{id} is not listed")).reason
}

async fn create_role(aws: &Aws, name: &str) -> String {
    make!(aws.iam().create_role().role_name(name).assume_role_policy_document("{}")).role.unwrap().arn
}

async fn create_vpc(aws: &Aws) -> String {
    make!(aws.ec2().create_vpc().cidr_block("10.0.0.0/16")).vpc.unwrap().vpc_id.unwrap()
}

async fn create_volume(aws: &Aws) -> String {
    make!(aws.ec2().create_volume().size(1).availability_zone(ZONE)).volume_id.unwrap()
}

async fn tag(aws: &Aws, id: &str, key: &str) {
    make!(
        aws.ec2()
            .create_tags()
            .resources(id)
            .tags(careen_aws_sdk::sdk::ec2::types::Tag::builder().key(key).value("").build())
    );
}
