//! Whole plans against golden files, and what planning again does after an interruption.

mod minors;
mod non_root;

use std::net::SocketAddr;
use std::path::Path;

use careen_api::kubeadm::Documents;
use careen_api::yaml;
use careen_core::Reporter;
use careen_pki::{Certificate, CertificateKey};
use jiff::Timestamp;
use serde_json::json;
use tempfile::TempDir;

use super::bootstrap::Token;
use super::certificates::{Ca, Issuer, KeyPair, Leaf};
use super::kubeconfigs::User;
use super::*;
use crate::host::Host;
use crate::layout::Component;
use crate::settings::{ControlPlane, Node, key_algorithm};

const DEFAULT: &str = include_str!("default.yaml");
const DETAILED: &str = include_str!("detailed.yaml");
const EXTERNAL_ETCD: &str = include_str!("external-etcd.yaml");

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

struct Fixture {
    documents: Documents,
    node: Node,
    address: SocketAddr,
    root: TempDir,
    disk: Disk,
    keys: Keys,
}

impl Fixture {
    fn new(config: &str) -> Self {
        let (documents, _) = Documents::parse("test", config).unwrap();
        let init = documents.init.clone().unwrap_or_default();
        let host = Host {
            name: "host".into(),
            address: "192.0.2.1".parse().ok(),
            trust_folders: vec!["/etc/ca-certificates"],
            ..Host::default()
        };
        let node = Node::new(init.node_registration, init.timeouts, host).unwrap();
        let root = tempfile::tempdir().unwrap();
        Self {
            address: node.advertised(&init.local_api_endpoint).unwrap(),
            disk: Disk::at(root.path()),
            keys: Keys::prepare(key_algorithm(documents.cluster.as_ref().unwrap()), 0),
            documents,
            node,
            root,
        }
    }

    fn plane(&self) -> ControlPlane<'_> {
        ControlPlane { node: &self.node, cluster: self.documents.cluster.as_ref().unwrap(), address: self.address }
    }

    fn issuer(&self) -> Issuer<'_> {
        Issuer { plane: self.plane(), disk: &self.disk, keys: &self.keys, now: NOW }
    }

    fn apply(&self, plan: Plan) -> Vec<Action> {
        let actions = plan.0.clone();
        self.disk.apply(plan, &Reporter::silent()).unwrap();
        actions
    }

    /// Stops, as a kill would, before the write that `writes` has no room for.
    fn credentials(&self, mut writes: usize) -> Vec<Action> {
        let pairs = KeyPair::ALL.into_iter().map(|pair| self.issuer().key_pair(pair));
        let users = User::ALL.into_iter().map(|user| kubeconfigs::for_user(self.issuer(), user));
        let mut done = Vec::new();
        for action in pairs.chain(users).flat_map(|plan| plan.unwrap().0) {
            if matches!(action, Action::Write { .. }) {
                let Some(left) = writes.checked_sub(1) else { break };
                writes = left;
            }
            done.extend(self.apply(Plan(vec![action])));
        }
        done
    }

    fn files(&self) -> String {
        let (plane, mut actions) = (self.plane(), self.credentials(usize::MAX));
        for component in Component::ALL {
            actions.extend(manifests::for_component(plane, component, &self.disk).unwrap().0);
        }
        let config = kubelet::cluster_config(plane.cluster, self.documents.kubelet.as_ref()).unwrap();
        actions.extend(config.warnings.into_iter().map(Action::Warn));
        actions.extend(kubelet::flags_file(&self.node, plane.cluster, &[]).0);
        actions.extend(kubelet::config_files(&self.node, plane.cluster, &config.document).unwrap().0);
        show(&actions)
    }

    fn objects(&self) -> String {
        let plane = self.plane();
        let token = Token::new(self.documents.init.as_ref().unwrap().bootstrap_tokens[0].clone()).unwrap();
        let kubelet = kubelet::cluster_config(plane.cluster, self.documents.kubelet.as_ref()).unwrap();
        let proxy = addons::kube_proxy_config(plane, self.documents.kube_proxy.as_ref()).unwrap();
        let mut objects = vec![bootstrap::admins_binding(), token.secret(NOW).unwrap()];
        objects.extend(stored_config::cluster_objects(plane).unwrap());
        objects.extend(stored_config::kubelet_objects(&kubelet).unwrap());
        objects.extend(bootstrap::joining_rules(false));
        objects.extend(bootstrap::cluster_info(plane, "the CA", &[token]).unwrap());
        for addon in [addons::coredns(plane, &Default::default()).unwrap(), addons::kube_proxy(plane, &proxy).unwrap()]
        {
            objects.extend(addon.support.into_iter().chain([addon.workload]));
        }
        objects.iter().map(|object| yaml::to_string(object).unwrap()).collect::<Vec<_>>().join("---\n")
    }

    fn remove(&self, path: &str) {
        std::fs::remove_file(self.root.path().join(path)).unwrap();
    }
}

/// What is random is left out.
fn show(actions: &[Action]) -> String {
    let content = |text: &str| match Certificate::from_pem(text) {
        Ok(certificate) => {
            let Certificate { common_name, organizations, validity, .. } = &certificate;
            let (groups, names) = (bracketed(organizations), bracketed(&certificate.alt_names));
            format!("CN={common_name} O={groups} SAN={names} until {}\n", validity.not_after)
        }
        Err(_) if text.starts_with("-----") => text.split_inclusive('\n').take(1).collect(),
        Err(_) => text.split_inclusive('\n').filter(|line| !line.contains("-data: ")).collect(),
    };
    let one = |action: &Action| match action {
        Action::Say(line) => format!("{line}\n"),
        Action::Write { path, content: text, mode } => format!("==> {} {mode:o}\n{}", path.display(), content(text)),
        other => format!("{other:?}\n"),
    };
    actions.iter().map(one).collect()
}

fn written(actions: Vec<Action>) -> Vec<PathBuf> {
    actions
        .into_iter()
        .filter_map(|action| if let Action::Write { path, .. } = action { Some(path) } else { None })
        .collect()
}

#[test]
fn files() {
    for (name, config) in [("detailed", DETAILED), ("external_etcd", EXTERNAL_ETCD)] {
        insta::assert_snapshot!(format!("{name}_files"), Fixture::new(config).files());
    }
}

#[test]
fn objects() {
    insta::assert_snapshot!("detailed_objects", Fixture::new(DETAILED).objects());
}

#[test]
fn a_run_that_was_cut_short_anywhere_is_finished_without_writing_a_file_twice() {
    let all = written(Fixture::new(DEFAULT).credentials(usize::MAX));
    for survived in 0..=all.len() {
        let fixture = Fixture::new(DEFAULT);
        fixture.credentials(survived);
        assert_eq!(written(fixture.credentials(usize::MAX)), all[survived..]);
        assert_eq!(written(fixture.credentials(usize::MAX)), all[..0]);
    }
}

#[test]
fn an_external_ca_is_kept_and_signs_nothing() {
    let fixture = Fixture::new(DEFAULT);
    fixture.credentials(usize::MAX);
    fixture.remove("etc/kubernetes/pki/ca.key");
    assert_eq!(written(fixture.credentials(usize::MAX)), Vec::<PathBuf>::new());
    assert!(fixture.files().contains("- --cluster-signing-key-file=\n"));
    fixture.remove("etc/kubernetes/pki/apiserver.crt");
    let failure = fixture.issuer().key_pair(KeyPair::Leaf(Leaf::ApiServer)).unwrap_err();
    assert!(failure.to_string().contains("ca.key does not exist"), "{failure}");
}

#[test]
fn credentials_that_no_longer_fit_are_refused() {
    let mut fixture = Fixture::new(DEFAULT);
    fixture.credentials(usize::MAX);
    let api_server =
        |fixture: &Fixture| fixture.issuer().key_pair(KeyPair::Leaf(Leaf::ApiServer)).unwrap_err().to_string();
    fixture.address = "192.0.2.9:6443".parse().unwrap();
    assert_eq!(api_server(&fixture), "certificate apiserver is invalid: it is not valid for 192.0.2.9");

    fixture.remove("etc/kubernetes/pki/ca.key");
    fixture.remove("etc/kubernetes/pki/ca.crt");
    fixture.apply(fixture.issuer().key_pair(KeyPair::Authority(Ca::Cluster)).unwrap());
    assert!(api_server(&fixture).contains("it is not signed by"));
    assert!(kubeconfigs::for_user(fixture.issuer(), User::Admin).unwrap_err().to_string().contains("wrong CA"));
}

#[test]
fn the_first_kubelet_ends_up_on_its_rotating_store() {
    let fixture = Fixture::new(DEFAULT);
    let (plane, disk) = (fixture.plane(), &fixture.disk);
    fixture.credentials(usize::MAX);
    assert_eq!(kubeconfigs::use_kubelet_store(plane, disk, NOW).unwrap(), Plan::default());
    fixture.apply(kubeconfigs::seed_kubelet_store(plane, disk, NOW).unwrap());
    assert_eq!(kubeconfigs::seed_kubelet_store(plane, disk, NOW).unwrap(), Plan::default());
    fixture.apply(kubeconfigs::use_kubelet_store(plane, disk, NOW).unwrap());

    let store = fixture.node.kubelet_certificate();
    assert!(disk.certificates(&store).unwrap()[0].belongs_to(&disk.key(&store).unwrap().unwrap()));
    assert!(disk.require(&User::Kubelet.kubeconfig()).unwrap().contains(&format!("client-key: {}", store.display())));
}

#[test]
fn shared_certificates_arrive_whole_and_replace_nothing() {
    let [first, second, stranger] = [DEFAULT; 3].map(Fixture::new);
    first.credentials(usize::MAX);
    stranger.credentials(usize::MAX);
    let key = CertificateKey::generate().unwrap();
    let secret = &shared_certificates::upload(first.plane(), &first.disk, &key, &json!({})).unwrap()[0];
    let download = |fixture: &Fixture, key| shared_certificates::download(fixture.plane(), &fixture.disk, key, secret);

    let paths = written(second.apply(download(&second, &key).unwrap()));
    assert_eq!(paths.len(), 8);
    paths.iter().for_each(|path| assert_eq!(second.disk.read(path), first.disk.read(path)));
    assert_eq!(written(download(&second, &key).unwrap().0), paths[..0]);
    assert!(download(&stranger, &key).unwrap_err().to_string().contains("differs from the cluster's"));
}

#[test]
fn a_joining_etcd_member_is_told_of_the_others() {
    let fixture = Fixture::new(DEFAULT);
    let peer = |name: &str, host| manifests::Peer { name: name.into(), url: format!("https://192.0.2.{host}:2380") };
    let manifest = show(
        &manifests::for_joining_etcd(fixture.plane(), &[peer("first", 7), peer("7c64", 1)], &fixture.disk).unwrap().0,
    );
    assert!(manifest.contains("--initial-cluster=host=https://192.0.2.1:2380,first=https://192.0.2.7:2380\n"));
    assert!(manifest.contains("--initial-cluster-state=existing\n"));
}

#[test]
fn patches_go_on_last() {
    let mut fixture = Fixture::new(DEFAULT);
    let patch = |target, patch| Patch { target, kind: PatchType::Merge, patch };
    fixture.node.patches = vec![
        patch(Target::KubeScheduler, json!({"spec": {"priority": 7}})),
        patch(Target::KubeletConfiguration, json!({"rotateCertificates": false})),
        patch(Target::CoreDnsDeployment, json!({"spec": {"replicas": 1}})),
    ];
    assert_eq!(fixture.files().matches("priority: 7\n").count(), 1);
    assert!(fixture.files().contains("rotateCertificates: false\n"));
    assert!(fixture.objects().contains("replicas: 1\n") && fixture.objects().contains("rotateCertificates: true\n"));
}

#[test]
fn a_kubelet_flag_cannot_set_another_variable() {
    let mut fixture = Fixture::new(DEFAULT);
    fixture.node.registration.kubelet_extra_args = vec![careen_api::kubeadm::Arg::new("v", "1\"\nOTHER=\"x")];
    fixture.apply(kubelet::flags_file(&fixture.node, fixture.plane().cluster, &[]));
    let file = fixture.disk.require(Path::new(crate::layout::KUBELET_FLAGS)).unwrap();
    assert!(file.ends_with("--v=1\\\" OTHER=\\\"x\"\n"), "{file}");
}
