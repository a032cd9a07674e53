//! Real add-ons' upgrades. `scripts/test` runs these where a folder of them lies beside the repository.

use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::{CAREEN, SHARED, User, ready};

/// Puts a release where the add-on reads it, with `edit` applied to its files, and waits for the operator's answer.
fn publish(admin: &User, name: &str, folder: &Path, edit: &str, is_answer: impl Fn(&Value) -> bool) -> Value {
    let scratch = tempfile::tempdir().unwrap();
    let script = r#"cp -r "$1"/. .; find . -type f -exec sed -Ei "$2" {} +; tar cz ."#;
    let archive =
        Command::new("sh").args(["-ec", script, "sh"]).arg(folder).arg(edit).current_dir(&scratch).output().unwrap();
    assert!(archive.status.success());
    let source =
        json!({"metadata": {"name": name}, "binaryData": {"release.tgz": BASE64_STANDARD.encode(archive.stdout)}});
    let maps = "/api/v1/namespaces/default/configmaps";
    admin.send("POST", maps, &source).or_else(|_| admin.send("PUT", &format!("{maps}/{name}"), &source)).unwrap();
    let spec = json!({"namespace": "kube-system", "source": {"configMap": {"namespace": "default", "name": name}}});
    admin.try_write(name, &spec).unwrap();
    admin.nudge(name);
    admin.until_object(&format!("{CAREEN}/addons/{name}"), |addon| is_answer(&addon["status"]))["status"].take()
}

fn upgrade(name: &str, current: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/addons").join(name);
    assert!(folder.exists(), "there is no {}", folder.display());
    let (admin, path) = (SHARED.0.admin(), format!("{CAREEN}/addons/{name}"));
    let waits = |status: &Value| ready(status)["reason"] == "WaitingForApproval";
    let is_at = |revision: u32| {
        move |status: &Value| status["revision"] == revision && ready(status)["reason"] == "Progressing"
    };
    publish(&admin, name, &folder.join("previous"), "", waits);
    admin.approve(name);
    admin.until_object(&path, |addon| is_at(1)(&addon["status"]));

    let status = publish(&admin, name, &folder.join(current), "", waits);
    assert!(status["revision"] == 1 && status["missing"][0].is_string(), "{status}");
    admin.approve(name);
    admin.until_object(&path, |addon| is_at(2)(&addon["status"]));

    let approval = || admin.get(&format!("{CAREEN}/addonapprovals/{name}"))["spec"].take();
    let approved = approval();
    publish(&admin, name, &folder.join(current), r"s|(image: ).*/.*|\1images.example/newer:2|", is_at(3));
    assert_eq!(approval(), approved);
    let workloads = || {
        ["deployments", "daemonsets"].map(|kind| {
            admin.get(&format!("/apis/apps/v1/{kind}?labelSelector=careen.dev/addon={name}"))["items"].take()
        })
    };
    crate::support::eventually("the new image", || {
        json!(workloads()).to_string().contains("newer:2").then_some(()).ok_or_else(String::new)
    });
    admin.delete(&path);
    admin.until_object(&path, Value::is_null);
    assert_eq!(workloads(), [json!([]), json!([])]);
}

#[test]
#[ignore = "needs ../shared/addons"]
fn calico() {
    upgrade("calico", "plain");
}

#[test]
#[ignore = "needs ../shared/addons"]
fn ingress_nginx() {
    upgrade("ingress-nginx", "plain");
}

#[test]
#[ignore = "needs ../shared/addons"]
fn kube_state_metrics() {
    upgrade("kube-state-metrics", "kustomize");
}
