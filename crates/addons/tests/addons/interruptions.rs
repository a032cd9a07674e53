//! Commands that are killed, that race, and that meet records of other releases.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_addons::{BootstrapAddons, Stage, Waiting};
use careen_core::Reporter;
use http::{Method, Request};
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Notify};

use crate::support::objects::{config_map, with};
use crate::support::{User, assert_refused, changes, inline, is_write};

/// Drops `work` when it comes to the write after the first `writes`. `false` if it finished before that.
async fn killed_after<T>(user: &User, writes: usize, work: impl AsyncFnOnce(User) -> careen_core::Result<T>) -> bool {
    let (left, kill) = (Arc::new(Mutex::new(writes)), Arc::new(Notify::new()));
    let shared = (user.client.clone(), left, kill.clone());
    let counting = tower::service_fn(move |request: Request<Body>| {
        let (real, left, kill) = shared.clone();
        async move {
            let mut left = left.lock().await;
            if is_write(&request) {
                if *left == 0 {
                    kill.notify_one();
                    std::future::pending::<()>().await;
                }
                *left -= 1;
            }
            real.send(request).await
        }
    });
    let mut doomed = user.clone();
    doomed.client = Client::new(counting, "default");
    tokio::select! {
        outcome = work(doomed) => outcome.map(|_| false).unwrap(),
        () = kill.notified() => true,
    }
}

fn version(addon: &str, maps: [&str; 3]) -> careen_api::addon::Addon {
    // Each version's own key must go with it, though nothing else about the object says so.
    let common = with(config_map("common", ""), json!({"data": {maps[0]: ""}}));
    inline(addon, &[&maps.map(|name| config_map(name, ""))[..], &[common]].concat())
}

#[tokio::test]
async fn a_new_cluster_s_add_ons_outlast_connections_that_fail() {
    let admin = User::admin().await;
    let (real, requests) = (admin.client.clone(), Arc::new(AtomicUsize::new(0)));
    let flaky = tower::service_fn(move |request: Request<Body>| {
        let (real, fails) = (real.clone(), [0, 7].contains(&requests.fetch_add(1, Ordering::Relaxed)));
        async move { if fails { Err(kube::Error::Service("no connection".into())) } else { real.send(request).await } }
    });
    let (addons, silent) = ([version("flaky", ["a", "b", "c"])], Reporter::silent());
    let checked = BootstrapAddons::check(&addons, &Default::default(), &silent).await.unwrap().unwrap();
    let waiting = Waiting { for_health: true, timeout: Duration::from_secs(60) };
    assert_eq!(checked.install(Client::new(flaky, "default"), waiting, &silent).await.unwrap(), ["flaky"]);
    assert_eq!(admin.config_maps("flaky").await, ["a", "b", "c", "common"]);
}

#[tokio::test]
async fn a_kill_after_any_write_leaks_nothing_and_blocks_nothing() {
    let admin = User::admin().await;
    let [first, second] = [["a", "b", "c"], ["c", "d", "e"]].map(|maps| version("killed", maps));
    let assert_clean =
        async || assert_eq!((admin.config_maps("killed").await, admin.records_of("killed").await), (vec![], vec![]));
    for writes in 0.. {
        let is_install_cut = killed_after(&admin, writes, async |user| user.apply(&second).await).await;
        admin.remove("killed", &[]).await.unwrap();
        assert_clean().await;

        admin.apply(&first).await.unwrap();
        let is_upgrade_cut = killed_after(&admin, writes, async |user| user.apply(&second).await).await;
        admin.apply(&first).await.unwrap();
        assert_eq!(admin.config_maps("killed").await, ["a", "b", "c", "common"]);
        assert_eq!(admin.get("/api/v1/namespaces/killed/configmaps/common").await["data"], json!({"key": "", "a": ""}));

        killed_after(&admin, writes, async |user| user.apply(&second).await).await;
        admin.apply(&second).await.unwrap();
        assert_eq!(admin.config_maps("killed").await, ["c", "common", "d", "e"]);
        admin.assert_settled(&second).await;

        let is_removal_cut = killed_after(&admin, writes, async |user| user.remove("killed", &[]).await).await;
        admin.remove("killed", &[]).await.unwrap();
        assert_clean().await;
        if !(is_install_cut || is_upgrade_cut || is_removal_cut) {
            assert!(writes > 8);
            break;
        }
    }
}

#[tokio::test]
async fn a_plan_that_another_command_has_overtaken_changes_nothing() {
    let admin = User::admin().await;
    for (ours, theirs) in [(["a", "b", "c"], ["d", "e", "f"]), (["g", "h", "i"], ["j", "k", "l"])] {
        let stale = admin.plan(&[version("raced", ours)]).await.unwrap();
        admin.apply(&version("raced", theirs)).await.unwrap();
        assert_refused(
            admin.installer().apply(&stale, admin.waiting, &Reporter::silent()).await,
            "another command has changed raced",
        );
        assert_eq!(admin.config_maps("raced").await, [&["common"], &theirs[..]].concat());
    }
}

async fn store_record(admin: &User, name: &str, record: &Value) {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(record.to_string().as_bytes()).unwrap();
    let data = json!({"data": {"json.gz": BASE64_STANDARD.encode(packer.finish().unwrap())}});
    admin.patch(&format!("/api/v1/namespaces/careen-addons/secrets/{name}"), data).await;
}

#[tokio::test]
async fn format_1_is_read_and_a_newer_one_is_refused() {
    let admin = User::admin().await;
    let addon = inline("format", &[config_map("old", "")]);
    admin.apply(&addon).await.unwrap();
    admin.send(Method::DELETE, "/api/v1/namespaces/careen-addons/secrets/format.0.0", Value::Null).await.unwrap();
    let record: Value = serde_json::from_str(include_str!("record-format-1.json")).unwrap();

    store_record(&admin, "format", &with(record.clone(), json!({"format": 2}))).await;
    assert_refused(admin.apply(&addon).await, "has format 2, and this careen reads up to 1");
    store_record(&admin, "format", &json!("nonsense")).await;
    assert_refused(admin.remove("format", &[]).await, "the record of format is damaged");

    store_record(&admin, "format", &record).await;
    let listed = admin.installer().list(&Reporter::silent()).await.unwrap();
    assert!(listed.iter().any(|addon| (&*addon.name, addon.revision, addon.stage) == ("format", 2, Stage::Applied)));
    assert_refused(admin.rollback("format", None).await, "the objects of revision 1 have been lost");
    // The record also lists a kind that the cluster no longer has.
    let plan = admin.apply(&inline("format", &[config_map("new", "")])).await.unwrap();
    assert_eq!(changes(&plan), ["Create ConfigMap format/new", "Delete ConfigMap format/old"]);
}
