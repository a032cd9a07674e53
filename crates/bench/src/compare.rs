//! Which figures have got worse by more than two runs differ. No I/O.

use std::collections::BTreeMap;

use super::Boot;

/// A figure may reach this factor of its baseline, plus this much.
type Leeway = (f64, f64);
/// The kubelet looks at its containers once a second, so stages move in whole seconds.
const FOR_SECONDS: Leeway = (1.25, 1.5);
/// Clients that wait by polling send more on a busy machine.
const FOR_REQUESTS: Leeway = (1.5, 100.0);

fn worse<'a>(
    old: &BTreeMap<String, f64>,
    new: &'a BTreeMap<String, f64>,
    (factor, slack): Leeway,
) -> Vec<(&'a String, f64, f64)> {
    let pairs = new.iter().map(|(name, now)| (name, old.get(name).copied().unwrap_or(0.0), *now));
    pairs.filter(|(_, before, now)| *now > before * factor + slack).collect()
}

/// A line for each. A stage is left out if one within it is named.
pub fn regressions(old: &Boot, new: &Boot, counts_seconds: bool) -> Vec<String> {
    let slower = if counts_seconds { worse(&old.seconds, &new.seconds, FOR_SECONDS) } else { Vec::new() };
    let is_innermost = |stage: &str| !slower.iter().any(|(other, ..)| other.starts_with(&format!("{stage}/")));
    let stages = slower.iter().filter(|(stage, ..)| is_innermost(stage));
    let stages =
        stages.map(|(stage, before, now)| format!("the stage {stage} took {now:.1} s, and {before:.1} s before"));
    let busier = worse(&old.requests, &new.requests, FOR_REQUESTS).into_iter();
    stages
        .chain(busier.map(|(client, before, now)| format!("{client} sent {now} requests, and {before} before")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_stage_and_the_client_are_named_and_noise_is_not() {
        let boot = |[node, wait, usable]: [f64; 3], kubelet: f64| Boot {
            seconds: [("node".into(), node), ("node/wait".into(), wait), ("usable".into(), usable)].into(),
            requests: [("kubelet".into(), kubelet)].into(),
            ..Boot::default()
        };
        let (old, slow) = (boot([4.0, 3.0, 2.0], 100.0), boot([14.0, 13.0, 3.9], 900.0));
        let named = ["the stage node/wait took 13.0 s, and 3.0 s before", "kubelet sent 900 requests, and 100 before"];
        assert_eq!(regressions(&old, &slow, true), named);
        assert_eq!(regressions(&old, &slow, false), named[1..]);
        assert_eq!(regressions(&slow, &old, true), [""; 0]);
        assert_eq!(Boot::median(&[old.clone(), slow, old.clone()]), old);
    }
}
