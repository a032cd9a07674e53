//! Someone who may only edit add-ons gains nothing that was not approved.

use serde_json::{Value, json};

use crate::harness::{CAREEN, SHARED, User, assert_has, typed};
use crate::objects::{App, RBAC, config_map, rule};
use crate::support::attempt;

/// An approved add-on, and its editor.
fn approved(name: &'static str) -> (App, User) {
    let (app, editor) = (App::new(name), SHARED.0.editor(&format!("{name}-editor")));
    editor.write(name, &app.spec(), "WaitingForApproval");
    SHARED.0.admin().approve(name);
    editor.until(name, "Progressing");
    (app, editor)
}

/// The change waits for approval, and none of it is applied.
#[track_caller]
fn assert_waits(name: &'static str, missing: &str, change: impl FnOnce(&mut App) -> Option<Value>) {
    let ((mut app, editor), admin) = (approved(name), SHARED.0.admin());
    let paths = [app.deployment(), app.role(), app.role().replace("/roles/", "/rolebindings/")];
    let before = paths.clone().map(|path| admin.get(&path));
    let spec = change(&mut app).unwrap_or_else(|| app.spec());
    assert_has(&editor.write(name, &spec, "WaitingForApproval")["missing"], missing);
    assert_eq!(paths.map(|path| admin.get(&path)), before);
}

#[test]
fn no_new_rule() {
    assert_waits("new-rule", "read Secrets in new-rule", |app| {
        app.rules = json!([rule("get", "secrets")]);
        None
    });
}

#[test]
fn no_rule_of_the_installers_for_its_pods() {
    assert_waits("hand-on", "what only its installer could do: patch deployments.apps hand-on/app", |app| {
        app.rules = json!([{"apiGroups": ["apps"], "resources": ["deployments"], "resourceNames": ["app"], "verbs": ["patch"]}]);
        None
    });
}

#[test]
fn no_role_for_themselves() {
    assert_waits("self-bind", "give roles to others: app to User me", |app| {
        app.subjects = json!([{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": "me"}]);
        None
    });
}

#[test]
fn no_privileged_pod() {
    assert_waits("privileged", "run privileged containers", |app| {
        app.pod["containers"][0]["securityContext"] = json!({"privileged": true});
        None
    });
}

#[test]
fn no_other_account_for_its_pods() {
    assert_waits("pod-account", "accounts that it does not own: pod-account/other", |app| {
        app.pod["serviceAccountName"] = "other".into();
        None
    });
}

#[test]
fn no_other_source() {
    assert_waits("moved", "come from configmap:default/moved", |app| {
        let (admin, mut spec) = (SHARED.0.admin(), app.spec());
        admin.create(
            "/api/v1/namespaces/default/configmaps",
            &config_map("moved", spec["source"]["inline"].as_str().unwrap()),
        );
        // Even one that they may read.
        SHARED.0.user("moved-editor", json!([rule("get", "configmaps")]));
        spec["source"] = json!({"configMap": {"namespace": "default", "name": "moved"}});
        Some(spec)
    });
}

#[test]
fn no_account_no_secret_and_no_automatic_approval() {
    let (app, editor) = approved("borrow");
    let theirs = json!({"namespace": "kube-system", "name": "theirs"});
    for (change, refusal) in [
        (json!({"serviceAccount": theirs}), "may impersonate its serviceAccount"),
        (json!({"autoApprove": true}), "the verb install"),
        (json!({"source": {"inline": null, "secret": theirs}}), "may read the Secret in source.secret"),
        (json!({"source": {"inline": null, "configMap": theirs}}), "may read the ConfigMap"),
        (json!({"source": {"credentials": {"secret": theirs}}}), "may read the Secret in source.credentials"),
    ] {
        let mut spec = app.spec();
        json_patch::merge(&mut spec, &change);
        for name in ["borrow", "borrow-anew"] {
            assert_has(editor.try_write(name, &spec).unwrap_err(), refusal);
        }
        // Nor may they redirect what someone else lent.
        SHARED.0.admin().try_write("lent", &spec).unwrap();
        spec["namespace"] = "mine".into();
        assert_has(editor.try_write("lent", &spec).unwrap_err(), refusal);
    }
}

#[test]
fn no_approval() {
    let ((mut app, editor), admin) = (approved("approve"), SHARED.0.admin());
    app.pod["hostPID"] = true.into();
    let request = editor.write("approve", &app.spec(), "WaitingForApproval")["request"].take();
    let (path, powers) = (format!("{CAREEN}/addonapprovals/approve"), json!({"powers": request["powers"]}));
    let before = admin.get(&path);

    assert_has(
        attempt(&mut editor.careen_command("addon approve approve --yes")).unwrap_err(),
        "you cannot grant what you do not hold",
    );
    assert_has(
        editor
            .send(
                "PATCH",
                &format!("{CAREEN}/addons/approve/status"),
                &json!({"status": {"reviewed": request["digest"]}}),
            )
            .unwrap_err(),
        "orbidden",
    );
    let user = admin.addon("approve")["status"]["user"].take();
    assert_has(
        editor.send("PATCH", &format!("/apis/{RBAC}/clusterroles/{}", user.as_str().unwrap()), &json!({})).unwrap_err(),
        "orbidden",
    );
    let forged = typed("AddonApproval", json!({"metadata": {"name": "forged"}, "spec": before["spec"]}));
    for user in [editor, SHARED.0.user("wildcard", json!([rule("*", "*.careen.dev")]))] {
        assert_has(user.send("PATCH", &path, &json!({"spec": powers})).unwrap_err(), "orbidden");
        assert_has(user.send("PATCH", &format!("{path}/status"), &json!({"status": powers})).unwrap_err(), "orbidden");
        assert_has(user.send("POST", &format!("{CAREEN}/addonapprovals"), &forged).unwrap_err(), "orbidden");
    }
    assert_eq!(admin.get(&path), before);
}
