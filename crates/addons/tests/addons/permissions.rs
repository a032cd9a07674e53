//! The computed rules are enough, and each is needed.

use careen_addons::{FetchPolicy, Permissions, PowerKind, Release};
use careen_api::addon::Addon;
use careen_core::{Reporter, Result};
use http::Method;
use serde_json::{Value, json};

use crate::support::objects::{RBAC, config_map, deployment, object, role_binding, with};
use crate::support::{Controllers, User, assert_refused, inline, sources};

fn small(version: &str) -> Addon {
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]});
    let objects = [
        config_map("c", version),
        deployment("d", version),
        object(RBAC, "Role", "r", rules),
        role_binding("own", "Role", "r"),
        role_binding("borrowed", "ClusterRole", "system:auth-delegator"),
    ];
    inline("least", &objects.map(|object| with(object, json!({"metadata": {"labels": {"version": version}}}))))
}

async fn whole_life(user: &User) -> Result<()> {
    user.apply(&small("v1")).await?;
    user.apply(&small("v2")).await?;
    user.remove("least", &[]).await.map(drop)
}

async fn previewed(addon: Addon) -> Release {
    let fetched = sources(FetchPolicy::default()).fetch(&[addon], None, &Reporter::silent()).await.unwrap();
    careen_addons::preview(&fetched, &Default::default()).await.unwrap().remove(0)
}

#[tokio::test]
async fn without_any_one_verb_of_any_rule_some_step_fails() {
    let (admin, _controllers) = (User::admin().await, Controllers::start("least").await);
    let account = admin.grant(&small("v1")).await.patient();
    whole_life(&account).await.unwrap();

    let granted = admin.prepare(&[small("v1")]).await.unwrap()[0].grant_to(&"default/least".parse().unwrap());
    let mut tried = 0;
    for role in granted.iter().filter(|object| object["rules"].is_array()) {
        let namespace = role["metadata"]["namespace"].as_str().unwrap();
        let path = format!("/apis/{RBAC}/namespaces/{namespace}/roles/careen:addon:least");
        for (index, rule) in role["rules"].as_array().unwrap().iter().enumerate() {
            for verb in rule["verbs"].as_array().unwrap() {
                let mut rules = role["rules"].clone();
                rules[index]["verbs"]
                    .as_array_mut()
                    .unwrap()
                    .iter_mut()
                    .filter(|own| *own == verb)
                    .for_each(|own| *own = "none".into());
                admin.patch(&path, json!({"rules": rules})).await;
                admin.until_rbac_has_caught_up().await;
                let failure = whole_life(&account).await.expect_err(&format!("{verb} is not needed in {rule}"));
                assert!(failure.to_string().contains("forbidden"), "{verb} of {rule}: {failure}");
                admin.remove("least", &[]).await.unwrap();
                tried += 1;
            }
        }
        admin.patch(&path, json!({"rules": role["rules"]})).await;
    }
    assert_eq!(tried, 23);
}

#[tokio::test]
async fn aggregated_roles_policies_and_dependencies_can_be_installed_by_their_account() {
    let admin = User::admin().await;
    admin.apply(&inline("base", &[config_map("c", "")])).await.unwrap();
    let admission = "admissionregistration.k8s.io/v1";
    let rule =
        json!({"apiGroups": ["none.test"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["things"]});
    let policy = json!({"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}, "matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "true"}]});
    let parameter = json!({"name": "c", "namespace": "base", "parameterNotFoundAction": "Allow"});
    let mut addon = inline(
        "special",
        &[
            object(
                RBAC,
                "ClusterRole",
                "special",
                json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"special": "x"}}]}}),
            ),
            role_binding("b", "ClusterRole", "special"),
            object(admission, "ValidatingAdmissionPolicy", "special", json!({"spec": policy})),
            object(
                admission,
                "ValidatingAdmissionPolicyBinding",
                "special",
                json!({"spec": {"policyName": "special", "validationActions": ["Warn"], "paramRef": parameter}}),
            ),
        ],
    );
    addon.spec.depends_on = vec!["base".into()];
    let account = admin.grant(&addon).await;
    account.apply(&addon).await.unwrap();
    assert!(account.send(Method::GET, "/api/v1/namespaces/careen-addons/secrets/base.0.0", Value::Null).await.is_err());
    assert_refused(admin.remove("base", &[]).await, "special depends on base");
    account.remove("special", &[]).await.unwrap();
}

#[tokio::test]
async fn powers_are_told_riskiest_first() {
    let container = json!({
        "name": "c",
        "securityContext": {"privileged": true, "capabilities": {"add": ["NET_ADMIN", "NET_BIND_SERVICE"]}},
        "volumeMounts": [{"name": "logs", "readOnly": true}, {"name": "cni"}],
        "envFrom": [{"secretRef": {"name": "theirs"}}, {"secretRef": {"name": "token"}}],
        "ports": [{"hostPort": 80}],
    });
    let volumes = json!([{"name": "logs", "hostPath": {"path": "/var/log"}}, {"name": "cni", "hostPath": {"path": "/etc/cni\u{1b}[2J"}}]);
    let pod = json!({"hostPID": true, "serviceAccountName": "admin", "initContainers": [container], "containers": [], "volumes": volumes});
    let webhook = json!({"clientConfig": {"url": "https://a.test"}, "rules": [{"apiGroups": [""], "resources": ["pods"], "operations": ["CREATE"]}]});
    let token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": "other"}}});
    let rules = json!([{"apiGroups": [""], "resources": ["secrets", "services"], "verbs": ["list"]}, {"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]);
    let release = previewed(inline("mighty", &[
        object("batch/v1", "CronJob", "nested", json!({"spec": {"jobTemplate": {"spec": {"template": {"spec": pod}}}}})),
        object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "w", json!({"webhooks": [webhook]})),
        object("apiregistration.k8s.io/v1", "APIService", "v1.a.test", json!({"spec": {"group": "a.test", "version": "v1"}})),
        object(RBAC, "ClusterRole", "r", json!({"metadata": {"labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}, "rules": rules})),
        object("v1", "Secret", "token", token),
        role_binding("someone", "ClusterRole", "cluster-admin"),
    ]))
    .await;
    let lines: Vec<_> = release.describe(&release.permissions()).iter().map(ToString::to_string).collect();
    insta::assert_snapshot!(lines.join("\n"));
}

#[tokio::test]
async fn permissions_are_data_that_an_image_does_not_change() {
    let with_pod = async |image, pod| {
        previewed(inline("same", &[with(deployment("d", image), json!({"spec": {"template": {"spec": pod}}}))]))
            .await
            .permissions()
    };
    let approved: Permissions = serde_json::from_value(json!(with_pod("v1", json!({})).await)).unwrap();
    assert_eq!(with_pod("v2", json!({})).await, approved);
    let more = with_pod("v2", json!({"hostNetwork": true})).await.beyond(&approved);
    assert_eq!(
        (more.rules.len(), more.powers.iter().map(|power| power.kind).collect()),
        (0, vec![PowerKind::HostNetwork])
    );
}

#[tokio::test]
async fn shipping_an_account_that_exists_does_not_hide_it() {
    let admin = User::admin().await;
    let account = object("v1", "ServiceAccount", "theirs", json!({"metadata": {"namespace": "default"}}));
    admin.send(Method::POST, "/api/v1/namespaces/default/serviceaccounts", account.clone()).await.unwrap();
    let addon = inline("namesake", &[account, object("v1", "ServiceAccount", "new", json!({}))]);
    let plan = admin.apply(&addon).await.unwrap();
    assert!(plan.to_string().contains("take over existing accounts, with their rights: theirs ("), "{plan}");
    assert_eq!(admin.prepare(&[addon]).await.unwrap()[0].permissions().powers.len(), 0);
}

/// A controller needs futures that can move between threads.
#[tokio::test]
async fn one_user_may_prepare_and_another_apply_in_a_task() {
    let admin = User::admin().await;
    let addon = inline("spawned", &[config_map("c", "")]);
    let (account, preparer) = (admin.grant(&addon).await, admin.clone());
    tokio::spawn(async move { account.carry_out(preparer.prepare(&[addon]).await?).await }).await.unwrap().unwrap();
    assert_eq!(admin.config_maps("spawned").await, ["c"]);
}
