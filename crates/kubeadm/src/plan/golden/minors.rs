//! Each row of the table of versions.

use careen_api::Release;
use careen_api::kubeadm::Arg;

use super::*;
use crate::layout::KUBELET_FLAGS;

fn of(version: &str) -> Fixture {
    Fixture::new(&DEFAULT.replace("v1.34.3", version))
}

/// A row without them fails, as a snapshot that is missing does.
#[test]
fn every_row_has_its_golden_files() {
    for release in Release::ALL {
        let fixture = of(&release.to_string());
        insta::assert_snapshot!(format!("{release}_files"), fixture.files());
        insta::assert_snapshot!(format!("{release}_objects"), fixture.objects());
    }
}

#[test]
fn from_1_36_extra_args_come_last_and_keep_their_order() {
    let files = |version| {
        let mut fixture = of(version);
        let issuers = ["z", "a"].map(|value| Arg::new("service-account-issuer", value));
        fixture.documents.cluster.as_mut().unwrap().api_server.extra_args = issuers.into();
        fixture.files().split_whitespace().filter(|word| *word != "-").collect::<Vec<_>>().join(" ")
    };
    assert!(files("1.35").contains("--service-account-issuer=a --service-account-issuer=z --service-account-key-file"));
    assert!(files("1.36").contains("apiserver.key --service-account-issuer=z --service-account-issuer=a image:"));
}

#[test]
fn a_mode_of_the_user_s_holds_over_the_release_s() {
    let fixture = of("1.37");
    let config = addons::kube_proxy_config(fixture.plane(), Some(&json!({"mode": "nftables"}))).unwrap();
    assert!(config.document["mode"] == "nftables" && config.warnings.is_empty());
}

#[test]
fn an_upgrade_takes_out_its_own_retired_flag_and_names_the_user_s() {
    let after = |version| {
        let (fixture, mut old) = (of(version), Plan::default());
        old.write(KUBELET_FLAGS, "ARGS=\"--containerd=/a --pod-infra-container-image=b\"\n", PUBLIC);
        fixture.apply(old);
        show(&kubelet::without_retired_flags(fixture.plane().cluster, &fixture.disk).unwrap().0)
    };
    assert_eq!(after("1.34"), "");
    assert!(after("1.35").ends_with("ARGS=\"--containerd=/a \"\n"));
    assert!(after("1.37").contains("take --containerd out of"));
}

#[test]
fn unknown_fields_of_documents_and_patches_reach_the_files_and_the_config_maps() {
    let documents = "---\n{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, novel: 1}\n\
                     ---\n{apiVersion: kubeproxy.config.k8s.io/v1alpha1, kind: KubeProxyConfiguration, novel: 2}";
    let mut fixture = Fixture::new(&(DEFAULT.replace("v1.34.3", "v1.99.0") + documents));
    fixture.node.patches = vec![Patch {
        target: Target::KubeletConfiguration,
        kind: PatchType::Strategic,
        patch: json!({"patched": [3]}),
    }];
    let (files, objects) = (fixture.files(), fixture.objects());
    assert!(files.contains("\nnovel: 1\n") && files.contains("\npatched:\n- 3\n"), "{files}");
    assert!(objects.contains("novel: 1\n") && objects.contains("novel: 2\n"), "{objects}");
}
