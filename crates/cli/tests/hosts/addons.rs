//! `Addon` documents in the configuration of `init`.

use crate::harness::Lab;
use crate::scenario::{assert_says, config};

const ADDON: &str = "
---
{apiVersion: careen.dev/v1alpha1, kind: Addon, metadata: {name: web}, spec: {source: {path: web.yaml}, namespace: web}}
";
const DEPLOYMENT: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: absent.test/web}]}}
";

#[test]
fn init_checks_add_ons_first_and_does_not_wait_for_their_pods() {
    let lab = Lab::new();
    let host = lab.boot(1);
    host.write("/root/init.yaml", config("", "encryptionAlgorithm: ECDSA-P256") + ADDON);
    host.write("/root/web.yaml", DEPLOYMENT.replace("{name: web}\n", "{}\n"));
    assert_says(
        &host.fails(1, "careen init --config /root/init.yaml"),
        &["web.yaml:4:11: this object needs metadata.name"],
    );
    host.run("test ! -e /etc/kubernetes/pki");

    host.write("/root/web.yaml", DEPLOYMENT);
    assert_says(&host.run("careen init --config /root/init.yaml"), &["[addons] Applied add-on: web"]);
    let plan = host.run("careen addon plan -f /root/init.yaml --kubeconfig /etc/kubernetes/admin.conf");
    assert_says(&plan, &["web is up to date"]);
}
