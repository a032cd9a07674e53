//! `careen run --lease`.

use std::process::Command;

use serde_json::json;

use super::{Site, accounts, lendable_account};
use crate::servers::Background;
use crate::support::{eventually, succeeds};

fn run(site: &Site, flags: &str, script: &str) -> Command {
    let mut command = site.command(&format!("run {flags} -- sh -c"));
    command.arg(script);
    command
}

#[test]
fn the_command_has_the_lease_s_key_and_no_part_of_another_identity() {
    let account = lendable_account();
    let site = Site::new(&accounts(&[&account], &[]));
    let _server = site.serve("");
    let mut command =
        run(&site, "--lease aws-account", r#"echo "$CAREEN_LEASE/$AWS_SESSION_TOKEN/$AWS_ACCESS_KEY_ID""#);
    let said = succeeds(command.env("AWS_SESSION_TOKEN", "the caller's"), b"");
    assert!(said.starts_with(&format!("{}//AKIA", account.id)), "{said}");
}

#[test]
fn the_lease_is_let_go_however_the_command_ends() {
    let site = Site::new(&json!([{"type": "rack", "max-count": 1, "needs-cleaning": false}]));
    let _server = site.serve("");
    for (flags, script, code) in [
        ("", r#"test "$CAREEN_LEASE" = rack-1 && exit 7"#, Some(7)),
        ("--timeout 1s", "sleep 600", Some(124)),
        ("", "kill -TERM $PPID; sleep 600", Some(143)),
        ("", "kill -9 $PPID; sleep 600", None),
    ] {
        // This waits for all that has the output open, so `sleep` has been ended too.
        let output = run(&site, &format!("--lease rack {flags}"), script).output().unwrap();
        assert_eq!(output.status.code(), code, "{script}: {output:?}");
        site.until_states(&["free"]);
    }
    let refusal = site.careen("run --lease racks -- true").unwrap_err();
    assert!(refusal.contains(r#"type "racks" does not exist"#), "{refusal}");
}

#[test]
fn a_command_keeps_its_lease_by_heartbeats_and_is_ended_if_it_loses_it() {
    let site = Site::new(&json!([{"type": "rack", "names": ["a"]}]));
    let _server = site.serve("--expire=60s");
    let mut holder = Background::start(&mut run(&site, "--lease rack", "sleep 600"));
    site.until_states(&["busy"]);
    let first = site.list();
    eventually("a heartbeat", || {
        Some(site.list()).filter(|it| *it != first && it[0]["state"] == "busy").ok_or_else(String::new)
    });
    site.post_for_json("reset?type=rack&state=busy&dest=free&expire=0s");
    assert!(!eventually("its end", || holder.0.try_wait().unwrap().ok_or_else(String::new)).success());
}
