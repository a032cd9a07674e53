//! Real add-ons. `scripts/test` runs these where a folder of them lies beside the repository.

use std::path::Path;

use careen_addons::{Action, Plan};
use careen_api::addon::Addon;
use http::Method;
use serde_json::{Value, json};

use crate::support::objects::config_map;
use crate::support::{User, addon, assert_refused};

/// Installs, upgrades and removes it as an account that holds only the computed rules. Gives each version's plan.
async fn whole_life(name: &str, versions: &[&str]) -> Vec<Plan> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/addons").join(name);
    assert!(folder.exists(), "there is no {}", folder.display());
    let (admin, mut plans) = (User::admin().await, Vec::new());
    let mut account = admin.clone();
    for version in versions {
        let addon = addon(name, json!({"namespace": "kube-system", "source": {"path": folder.join(version)}}));
        account = admin.grant(&addon).await;
        plans.push(account.apply(&addon).await.unwrap());
        account.assert_settled(&addon).await;
        assert_confined(&account, &addon).await;
    }
    // The rules shrink once nothing is left to prune.
    admin
        .grant(&addon(
            name,
            json!({"namespace": "kube-system", "source": {"path": folder.join(versions.last().unwrap())}}),
        ))
        .await;
    let removal = account.remove(name, &[]).await.unwrap();
    assert!(removal.addons[0].changes.iter().all(|change| (change.action == Action::Keep)
        == matches!(&*change.object.kind, "Namespace" | "CustomResourceDefinition")));
    for collection in [
        "/api/v1/serviceaccounts",
        "/apis/rbac.authorization.k8s.io/v1/clusterroles",
        "/apis/apps/v1/deployments",
        "/apis/apps/v1/daemonsets",
    ] {
        assert_eq!(admin.names(&format!("{collection}?labelSelector=careen.dev/addon={name}")).await, [""; 0]);
    }
    assert_eq!(admin.records_of(name).await, [""; 0]);
    plans
}

async fn assert_confined(account: &User, own: &Addon) {
    let outside = addon(
        &own.name,
        json!({"namespace": "kube-system", "source": {"inline": config_map("outside", "").to_string()}}),
    );
    assert_refused(account.apply(&outside).await, "forbidden");
    let role = json!({"metadata": {"name": "outside"}});
    assert_refused(
        account.send(Method::POST, "/apis/rbac.authorization.k8s.io/v1/clusterroles", role).await.map_err(Into::into),
        "forbidden",
    );
}

fn gains_rules(plan: &Plan) -> bool {
    plan.addons[0].gained.rules.iter().any(|rule| rule.name.is_none())
}

#[tokio::test]
#[ignore = "needs ../shared/addons"]
async fn calico_keeps_the_crds_that_it_drops() {
    let plans = whole_life("calico", &["previous", "plain"]).await;
    let kept: Vec<_> = plans[1].addons[0].changes.iter().filter(|change| change.action == Action::Keep).collect();
    assert_eq!(kept.len(), 2);
    for change in kept {
        let live = User::admin()
            .await
            .get(&format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", change.object.name))
            .await;
        assert_eq!(
            (&live["kind"], &live["metadata"]["deletionTimestamp"]),
            (&json!("CustomResourceDefinition"), &Value::Null)
        );
    }
    assert!(gains_rules(&plans[1]));
    assert!(plans[0].addons[0].gained_in_words.len() < 20, "{}", plans[0]);
}

#[tokio::test]
#[ignore = "needs ../shared/addons"]
async fn flannel_only_loses_rules() {
    let plans = whole_life("flannel", &["previous", "plain"]).await;
    assert!(plans[1].addons[0].gained.is_empty() && !plans[1].addons[0].dropped.is_empty(), "{}", plans[1]);
    whole_life("flannel", &["kustomize"]).await;
}

#[tokio::test]
#[ignore = "needs ../shared/addons"]
async fn ingress_nginx_runs_its_jobs_again() {
    let plans = whole_life("ingress-nginx", &["previous", "plain"]).await;
    assert_eq!(plans[1].addons[0].changes.iter().filter(|change| change.action == Action::Recreate).count(), 2);
    assert!(gains_rules(&plans[1]));
}

#[tokio::test]
#[ignore = "needs ../shared/addons"]
async fn kube_state_metrics_moves_to_kustomize() {
    let plans = whole_life("kube-state-metrics", &["previous", "kustomize"]).await;
    assert!(gains_rules(&plans[1]));
}

#[tokio::test]
#[ignore = "needs ../shared/addons"]
async fn metrics_server_binds_roles_that_it_does_not_ship() {
    let plans = whole_life("metrics-server", &["kustomize/overlays/release"]).await;
    // The last of these is known only from the cluster's own system:auth-delegator.
    let text = User::admin()
        .await
        .plan(&[addon("metrics-server", json!({"source": {"path": plans[0].addons[0].source}}))])
        .await
        .unwrap()
        .to_string();
    for words in [
        "system:auth-delegator",
        "serve part of the Kubernetes API: metrics.k8s.io/v1beta1",
        "admin, edit and view",
        "tokenreviews",
    ] {
        assert!(text.contains(words), "no {words:?} in {text}");
    }
}

#[tokio::test]
#[ignore = "needs ../shared/addons"]
async fn kube_prometheus_has_lists_and_urls() {
    let plans = whole_life("kube-prometheus-rbac", &["plain"]).await;
    assert_eq!(plans[0].addons[0].changes.len(), 12);
    assert!(plans[0].addons[0].gained.rules.iter().any(|rule| rule.url.as_deref() == Some("/metrics")));
}
