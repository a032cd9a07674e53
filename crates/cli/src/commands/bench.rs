//! `careen bench`.

use std::collections::BTreeMap;

use careen_api::cluster::Overrides;
use careen_bench::{Boot, regressions};
use careen_cluster::Home;
use careen_core::{Failure, Reporter, Result};

use super::{bad_input, read_cluster_file};
use crate::args::bench::Command;
use crate::output;

/// Shorter stages are in the data, and left out of the table.
const WORTH_SHOWING: f64 = 0.1;

pub(super) async fn run(Command::Boot(flags): Command, reporter: &Reporter) -> Result<()> {
    let file = flags.file.map(|path| read_cluster_file(&path, reporter)).transpose()?.unwrap_or_default();
    let at = |kubernetes_version| {
        file.clone().with_overrides(Overrides { kubernetes_version, ..Overrides::default() }).map_err(bad_input)
    };
    let (subject, other) = (at(flags.version.kubernetes_version)?, flags.against.map(|it| at(Some(it))).transpose()?);
    let (home, stored) = (Home::from_env()?, flags.baseline.as_deref().map(Boot::read).transpose()?);
    let mut rounds = [Vec::new(), Vec::new()];
    for round in 1..=flags.rounds {
        for (file, results) in [Some(&subject), other.as_ref()].into_iter().flatten().zip(&mut rounds) {
            let step = reporter.start("round", format!("Round {round} of {}", flags.rounds));
            results.push(Boot::measure(&home, file, !flags.requests_only, flags.timeout.0, &step).await?);
            step.finish();
        }
    }
    let (new, old) = (Boot::median(&rounds[0]), stored.or(other.map(|_| Boot::median(&rounds[1]))));
    flags.save.as_deref().map_or(Ok(()), |path| new.save(path))?;
    output::data(&flags.output, &new, || tables(&new, old.as_ref()))?;
    let worse = old.map(|old| regressions(&old, &new, !flags.requests_only)).unwrap_or_default();
    if worse.is_empty() { Ok(()) } else { Err(Failure::new("start-up has got worse").because(worse.join("\n"))) }
}

fn tables(new: &Boot, old: Option<&Boot>) -> String {
    let table = |[what, unit]: [&str; 2], digits: usize, figures: fn(&Boot) -> &BTreeMap<String, f64>| {
        let row = |(name, now): (&String, &f64)| {
            let before = old.and_then(|old| figures(old).get(name)).map_or("-".into(), |it| format!("{it:.digits$}"));
            [name.clone(), format!("{now:.digits$}"), before]
        };
        output::table([what, unit, "BEFORE"], figures(new).iter().filter(|(_, now)| **now >= WORTH_SHOWING).map(row))
    };
    table(["STAGE", "SECONDS"], 2, |it| &it.seconds) + "\n" + &table(["CLIENT", "REQUESTS"], 0, |it| &it.requests)
}
