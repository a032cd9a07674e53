//! A real kubelet under the AWS cloud controller, with moto for EC2.

use serde_json::json;

use crate::harness::{Background, Sandbox};
use crate::rig::Account;
use crate::support::eventually;

#[test]
fn a_kubelet_with_the_external_provider_gets_pods_only_once_the_controller_has_run() {
    let (sandbox, account) = (Sandbox::new(), Account::new());
    let external = json!({"name": "worker-1", "kubeletExtraArgs": [{"name": "cloud-provider", "value": "external"}]});
    sandbox.cluster_file("cloud", json!({"workers": [{"count": 1}], "nodes": [external]}));
    sandbox.careen("up -f cluster.yaml");
    sandbox.load_busybox("cloud");
    sandbox.pod("waits", "sleep 600", json!({"nodeSelector": {"kubernetes.io/hostname": "worker-1"}}), json!({}));
    eventually("the scheduler's refusal", || {
        let said = sandbox.kubectl("get pod waits -o jsonpath={.status.conditions}");
        if said.contains("untolerated taint") { Ok(()) } else { Err(said) }
    });
    let taints = sandbox.kubectl("get node worker-1 -o jsonpath={.spec.taints[*].key}");
    assert!(taints.contains("node.cloudprovider.kubernetes.io/uninitialized"), "{taints}");

    let addresses = sandbox.on_node("cloud", "worker-1", "hostname -I");
    let address = addresses.split_whitespace().find(|it| it.starts_with("10.213.")).unwrap();
    let vpc = account.call("ec2:CreateVpc", json!({"CidrBlock": "10.213.0.0/16"}))["Vpc"]["VpcId"].take();
    let subnet =
        account.call("ec2:CreateSubnet", json!({"VpcId": vpc, "CidrBlock": "10.213.0.0/24"}))["Subnet"]["SubnetId"]
            .take();
    let tags = json!([{"Key": "KubernetesCluster", "Value": "cloud"}, {"Key": "Name", "Value": "worker-1"}]);
    account.call(
        "ec2:RunInstances",
        json!({
            "ImageId": "ami-12c6146b", "MinCount": 1, "MaxCount": 1, "SubnetId": subnet, "PrivateIpAddress": address,
            "TagSpecifications": [{"ResourceType": "instance", "Tags": tags}],
        }),
    );
    sandbox.write("cloud.conf", "[Global]\nKubernetesClusterID=cloud\n");
    let mut controller =
        sandbox.careen_command("aws cloud-controller --cloud-config=cloud.conf --health-address=0 --metrics-address=0");
    let _controller = Background::start(account.configure(&mut controller));
    sandbox.wait_for_pod("waits");
    sandbox.assert_usable("cloud", "worker-1");
    assert!(sandbox.kubectl("get node worker-1 -o jsonpath={.spec.providerID}").starts_with("aws:///us-east-1"));
}
