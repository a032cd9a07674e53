//! The firewall chains of kube-proxy and the kubelet. Other programs use the prefix `KUBE-` too, so each is named.

use std::collections::BTreeSet;

use careen_core::{Reporter, Result};

use crate::host::{self, ROUTE_LOCALNET, run};
use crate::record::Record;

/// It keeps other hosts away from services on 127.0.0.1 while `route_localnet` is on.
const LOCALNET_GUARD: &str = "KUBE-FIREWALL";
const CHAINS: [&str; 17] = [
    LOCALNET_GUARD,
    "KUBE-EXTERNAL-SERVICES",
    "KUBE-FORWARD",
    "KUBE-IPTABLES-HINT",
    "KUBE-IPVS-FILTER",
    "KUBE-IPVS-OUT-FILTER",
    "KUBE-KUBELET-CANARY",
    "KUBE-LOAD-BALANCER",
    "KUBE-MARK-DROP",
    "KUBE-MARK-MASQ",
    "KUBE-NODE-PORT",
    "KUBE-NODEPORTS",
    "KUBE-POSTROUTING",
    "KUBE-PROXY-CANARY",
    "KUBE-PROXY-FIREWALL",
    "KUBE-SERVICES",
    "KUBE-SOURCE-RANGES-FIREWALL",
];
const PREFIXES: [&str; 5] = ["KUBE-EXT-", "KUBE-FW-", "KUBE-SEP-", "KUBE-SVC-", "KUBE-SVL-"];
const BUILT_IN: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];
/// kube-proxy chooses its back end for itself. The plain names serve hosts that have only one.
const TOOLS: [&str; 6] =
    ["iptables-nft", "ip6tables-nft", "iptables-legacy", "ip6tables-legacy", "iptables", "ip6tables"];
const NFT_FAMILIES: [&str; 2] = ["ip", "ip6"];

/// A rule that stays is no reason to leave the node's keys, so failures are warnings.
pub(super) async fn clean(record: &Record, reporter: &Reporter) {
    reporter.detail("[reset] Removing the firewall chains of kube-proxy and the kubelet");
    let warn = |outcome: Result<String>| outcome.map_err(|failure| reporter.warn(failure.to_string())).ok();
    if record.localnet_was_unrouted && host::routes_localnet() {
        // If this fails, the guard stays.
        drop(std::fs::write(ROUTE_LOCALNET, "0"));
    }
    for tool in TOOLS {
        if let Some(script) = script_for(tool, host::routes_localnet()).await {
            warn(run(&format!("{tool}-restore"), &["--noflush", "--wait"], Some(&script)).await);
        }
    }
    for family in nft_families().await {
        warn(run("nft", &["delete", "table", family, "kube-proxy"], None).await);
    }
}

pub(super) async fn show(record: &Record, reporter: &Reporter) {
    let mut shown = BTreeSet::new();
    for tool in TOOLS {
        let script = script_for(tool, host::routes_localnet() && !record.localnet_was_unrouted).await;
        if let Some(script) = script.filter(|script| shown.insert(script.clone())) {
            reporter.detail(format!("[dryrun] Would give {tool}-restore:\n{}", script.trim_end()));
        }
    }
    for family in nft_families().await {
        reporter.detail(format!("[dryrun] Would delete the nftables table {family} kube-proxy"));
    }
}

async fn nft_families() -> Vec<&'static str> {
    let tables = run("nft", &["list", "tables"], None).await.unwrap_or_default();
    let has_table = |family: &&str| tables.lines().any(|line| line == format!("table {family} kube-proxy"));
    NFT_FAMILIES.into_iter().filter(has_table).collect()
}

/// `None` if the host lacks the tool, or it has nothing to remove.
async fn script_for(tool: &str, routes_localnet: bool) -> Option<String> {
    let saved = run(&format!("{tool}-save"), &[], None).await.ok()?;
    let keeps_guard = routes_localnet && !tool.starts_with("ip6");
    let script: String = saved.split("\nCOMMIT").filter_map(|table| removal(table, keeps_guard)).collect();
    (!script.is_empty()).then_some(script)
}

/// The input for `iptables-restore --noflush` that clears one table of `iptables-save`.
fn removal(table: &str, keeps_guard: bool) -> Option<String> {
    let name = table.lines().find(|line| line.starts_with('*'))?;
    let is_ours = |chain: &&str| CHAINS.contains(chain) || PREFIXES.iter().any(|prefix| chain.starts_with(prefix));
    let declared = table.lines().filter_map(|line| line.strip_prefix(':')?.split(' ').next());
    let mut doomed: BTreeSet<_> = declared.filter(is_ours).collect();
    if keeps_guard {
        doomed.remove(LOCALNET_GUARD);
    }
    let jumps: Vec<_> = table.lines().filter_map(Jump::read).collect();
    // A chain that someone else's chain jumps to stays, with all that it jumps to in turn.
    let is_foreign = |chain, doomed: &BTreeSet<_>| !doomed.contains(chain) && !BUILT_IN.contains(&chain);
    while let Some(jump) = jumps.iter().find(|jump| doomed.contains(jump.to) && is_foreign(jump.from, &doomed)) {
        doomed.remove(jump.to);
    }
    let flushes = doomed.iter().map(|chain| format!(":{chain} - [0:0]\n"));
    let hooks = jumps.iter().filter(|jump| BUILT_IN.contains(&jump.from) && doomed.contains(jump.to));
    let deletions = doomed.iter().map(|chain| format!("-X {chain}\n"));
    let lines: String = flushes.chain(hooks.map(|jump| format!("-D {}\n", jump.rule))).chain(deletions).collect();
    (!lines.is_empty()).then(|| format!("{name}\n{lines}COMMIT\n"))
}

struct Jump<'a> {
    from: &'a str,
    to: &'a str,
    rule: &'a str,
}

impl<'a> Jump<'a> {
    /// A jump to a chain takes no options, so it ends its rule.
    fn read(line: &'a str) -> Option<Self> {
        let rule = line.strip_prefix("-A ")?;
        match rule.split(' ').collect::<Vec<_>>()[..] {
            [from, .., "-j" | "-g", to] => Some(Self { from, to, rule }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = r#"# Generated
*nat
:OUTPUT ACCEPT [0:0]
:CNI-HOSTPORT - [0:0]
:KUBE-FIREWALL - [0:0]
:KUBE-MARK-MASQ - [0:0]
:KUBE-POSTROUTING - [0:0]
:KUBE-ROUTER-INPUT - [0:0]
:KUBE-SERVICES - [0:0]
:KUBE-SVC-ABC - [0:0]
-A OUTPUT -m comment --comment "service portals" -j KUBE-SERVICES
-A OUTPUT -m comment --comment "not -j KUBE-SERVICES" -j KUBE-ROUTER-INPUT
-A CNI-HOSTPORT -j KUBE-MARK-MASQ
-A KUBE-MARK-MASQ -j KUBE-POSTROUTING
-A KUBE-SERVICES -j KUBE-SVC-ABC"#;

    #[test]
    fn only_chains_that_nobody_else_owns_or_needs_are_removed() {
        let script = "*nat\n:KUBE-SERVICES - [0:0]\n:KUBE-SVC-ABC - [0:0]\n\
                      -D OUTPUT -m comment --comment \"service portals\" -j KUBE-SERVICES\n\
                      -X KUBE-SERVICES\n-X KUBE-SVC-ABC\nCOMMIT\n";
        assert_eq!(removal(TABLE, true).unwrap(), script);
        assert!(removal(TABLE, false).unwrap().contains("-X KUBE-FIREWALL\n"));
        assert_eq!(removal("*filter\n:INPUT ACCEPT [0:0]\n-A INPUT -j DROP", false), None);
    }
}
