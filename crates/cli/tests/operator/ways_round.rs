//! Add-ons that need no prompt.

use serde_json::{Value, json};

use crate::harness::{CAREEN, SHARED, assert_has, ready};
use crate::objects::{config_map, config_map_path, inline, rule};

#[test]
fn an_addon_acts_as_an_account_that_its_author_may_impersonate() {
    let (cluster, admin) = (&SHARED.0, SHARED.0.admin());
    let author =
        cluster.user("impersonator", json!([rule("*", "addons.careen.dev"), rule("impersonate", "serviceaccounts")]));
    let spec = |names: &[&str]| {
        let mut spec = inline("default", names.iter().map(|name| config_map(name, "")));
        spec["serviceAccount"] = json!({"namespace": "default", "name": "installer"});
        spec
    };
    let message = |status: Value| ready(&status)["message"].to_string();
    assert_has(
        message(author.write("account", &spec(&["a1"]), "WaitingForApproval")),
        "The operator may not act as default/installer",
    );
    assert_has(admin.careen("addon approve account --yes --no-wait"), "may act as default/installer");
    admin.until_object(&format!("{CAREEN}/addons/account"), |addon| {
        message(addon["status"].clone()).contains("default/installer may not manage")
    });

    admin.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "careen-addons"}})).ok();
    cluster.user("system:serviceaccount:default:installer", json!([rule("*", "configmaps"), rule("*", "secrets")]));
    author.until("account", "Ready");
    author.write("account", &spec(&["a1", "a2"]), "Ready");
    assert!(admin.get(&config_map_path("default", "a2")).is_object());
    assert!(admin.get(&format!("{CAREEN}/addonapprovals/account")).is_null());
    author.delete(&format!("{CAREEN}/addons/account"));
    admin.until_object(&config_map_path("default", "a1"), Value::is_null);
}

#[test]
fn the_approver_approves_what_an_author_with_the_install_verb_wrote() {
    let (cluster, admin) = (&SHARED.0, SHARED.0.admin());
    let author = cluster.user(
        "installer",
        json!([rule("get,create,update,patch,install", "addons.careen.dev"), rule("get", "configmaps")]),
    );
    let source = |names: &[&str]| {
        config_map("automatic", &careen_api::yaml::stream(names.iter().map(|name| config_map(name, ""))))
    };
    admin.create("/api/v1/namespaces/default/configmaps", &source(&["b1"]));
    let mut spec = json!({"autoApprove": true, "source": {"configMap": {"namespace": "default", "name": "automatic"}}});
    author.write("automatic", &spec, "Ready");
    let approval = admin.get(&format!("{CAREEN}/addonapprovals/automatic"));
    assert_eq!(approval["spec"]["approvedBy"], "system:serviceaccount:careen-system:careen-approver");

    // Whoever can change the source is not the author.
    admin.send("PATCH", &config_map_path("default", "automatic"), &source(&["b1", "b2"])).unwrap();
    author.nudge("automatic");
    author.until("automatic", "WaitingForApproval");
    let mut later = inline("default", [config_map("b3", "")]);
    later["autoApprove"] = true.into();
    author.write("automatic-later", &later, "Ready");
    assert!(admin.get(&config_map_path("default", "b2")).is_null());

    spec["namespace"] = "default".into();
    author.write("automatic", &spec, "Ready");
    assert!(admin.get(&config_map_path("default", "b2")).is_object());
}
