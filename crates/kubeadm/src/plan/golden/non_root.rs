//! Owners and modes under `RootlessControlPlane`. Only root can run these.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::*;

const GATE: &str = "featureGates: {RootlessControlPlane: true}\n";
const OWNERS: [(&str, &str); 12] = [
    ("pki/ca.key", "102:102 600"),
    ("pki/ca.crt", "0:0 644"),
    ("pki/apiserver.key", "101:101 600"),
    ("pki/front-proxy-client.key", "101:101 600"),
    ("pki/front-proxy-ca.key", "0:0 600"),
    ("pki/sa.key", "0:104 640"),
    ("pki/sa.pub", "101:101 600"),
    ("pki/etcd/ca.key", "0:0 600"),
    ("pki/etcd/peer.key", "100:100 600"),
    ("controller-manager.conf", "102:102 600"),
    ("scheduler.conf", "103:103 600"),
    ("admin.conf", "0:0 600"),
];

impl Fixture {
    fn non_root(config: &str, more: &str) -> Self {
        assert!(rustix::process::geteuid().is_root(), "run these tests with scripts/test");
        Self::new(&format!("{config}{GATE}{more}"))
    }

    fn manifests(&self) {
        for component in Component::ALL {
            self.apply(manifests::for_component(self.plane(), component, &self.disk).unwrap());
        }
    }

    fn owner(&self, path: impl AsRef<Path>) -> String {
        let found = self.disk.locate(path.as_ref()).symlink_metadata().unwrap();
        format!("{}:{} {:o}", found.uid(), found.gid(), found.mode() & 0o777)
    }

    fn put(&self, path: &str, mode: u32) {
        careen_core::files::write_atomically(&self.disk.locate(Path::new(path)), "", mode).unwrap();
    }

    fn chmod(&self, path: &str, mode: u32) {
        std::fs::set_permissions(self.disk.locate(Path::new(path)), Permissions::from_mode(mode)).unwrap();
    }

    fn assert_owners(&self) {
        for (path, owner) in OWNERS {
            assert_eq!(self.owner(Path::new("/etc/kubernetes").join(path)), owner, "{path}");
        }
    }
}

#[test]
fn owners_do_not_depend_on_the_order_of_phases_or_on_their_having_the_gate() {
    let mut fixture = Fixture::non_root(DEFAULT, "");
    fixture.put("/etc/passwd", 0o644);
    fixture.credentials(usize::MAX);
    assert_eq!(fixture.owner("/etc/kubernetes/pki/ca.key"), "0:0 600");
    fixture.manifests();
    fixture.assert_owners();

    fixture.documents.cluster.as_mut().unwrap().feature_gates.clear();
    std::fs::remove_dir_all(fixture.root.path().join("etc/kubernetes/pki")).unwrap();
    User::ALL.iter().for_each(|user| std::fs::remove_file(fixture.disk.locate(&user.kubeconfig())).unwrap());
    fixture.credentials(usize::MAX);
    fixture.assert_owners();

    let mut renewal = Plan::default();
    OWNERS.iter().for_each(|(path, _)| renewal.write(Path::new("/etc/kubernetes").join(path), "new", PUBLIC));
    fixture.apply(renewal);
    fixture.assert_owners();
}

#[test]
fn a_closed_folder_is_opened_and_the_keys_in_it_are_not() {
    let fixture = Fixture::non_root(DEFAULT, "");
    fixture.put("/etc/passwd", 0o644);
    fixture.credentials(usize::MAX);
    for (path, mode) in [("", 0o700), ("ca.crt", 0o600), ("front-proxy-ca.key", 0o604), ("apiserver.key", 0o644)] {
        fixture.chmod(&format!("/etc/kubernetes/pki/{path}"), mode);
    }
    fixture.manifests();
    fixture.assert_owners();
    assert_eq!(fixture.owner("/etc/kubernetes/pki"), "0:0 711");
}

#[test]
fn etcd_gets_its_old_data_and_nothing_that_a_link_there_leads_to() {
    let fixture = Fixture::non_root(DEFAULT, "etcd: {local: {dataDir: /srv}}\n");
    ["/etc/passwd", "/srv/member/snap/db", "/srv/other"].iter().for_each(|path| fixture.put(path, 0o600));
    std::os::unix::fs::symlink("../../etc", fixture.root.path().join("srv/member/link")).unwrap();
    fixture.manifests();
    assert_eq!(fixture.owner("/srv/member/snap/db"), "100:100 600");
    assert_eq!(["/srv/other", "/etc/passwd"].map(|path| fixture.owner(path)), ["0:0 600"; 2]);
}

#[test]
fn an_external_etcd_key_is_taken_from_root_and_from_nobody_else() {
    let fixture = Fixture::non_root(&EXTERNAL_ETCD[..EXTERNAL_ETCD.find("apiServer:").unwrap()], "");
    fixture.put("/opt/keys/api.key", 0o644);
    fixture.manifests();
    assert_eq!(fixture.owner("/opt/keys/api.key"), "101:0 640");
    std::os::unix::fs::chown(fixture.root.path().join("opt/keys/api.key"), Some(7), None).unwrap();
    let problem = "kube-apiserver runs as the user kubeadm-kas (id 101), which cannot read /opt/keys/api.key \
                   (owner 7:0, mode 0640), for --etcd-keyfile";
    assert_eq!(manifests::out_of_reach(fixture.plane(), &fixture.disk).unwrap(), [problem]);
}

#[test]
fn volumes_that_a_user_cannot_use_are_named() {
    let mut fixture = Fixture::non_root(
        DEFAULT,
        "apiServer:
  extraArgs: [{name: audit-policy-file, value: /in/policy.yaml}, {name: audit-log-path, value: /log/audit}]
  extraVolumes: [{name: in, hostPath: /srv/in, mountPath: /in}, {name: log, hostPath: /srv/log, mountPath: /log}]\n",
    );
    let volume = json!({"name": "own", "hostPath": {"path": "/srv/own"}});
    let container = json!({"name": "kube-scheduler", "volumeMounts": [{"name": "own", "mountPath": "/own"}]});
    let patch = json!({"spec": {"volumes": [volume], "containers": [container]}});
    fixture.node.patches = vec![Patch { target: Target::KubeScheduler, kind: PatchType::Strategic, patch }];
    ["/srv/in/policy.yaml", "/srv/log/old", "/srv/own"].iter().for_each(|path| fixture.put(path, 0o600));

    let problems = manifests::out_of_reach(fixture.plane(), &fixture.disk).unwrap();
    assert_eq!(
        problems.iter().map(|problem| problem.split_once("cannot ").unwrap().1).collect::<Vec<_>>(),
        [
            "write /srv/log (owner 0:0, mode 0755), for --audit-log-path",
            "read /srv/in/policy.yaml (owner 0:0, mode 0600), for --audit-policy-file",
            r#"read /srv/own (owner 0:0, mode 0600), the volume "own""#,
        ]
    );
    let refusal = manifests::for_component(fixture.plane(), Component::Scheduler, &fixture.disk).unwrap_err();
    assert_eq!(refusal.to_string(), problems[2]);

    ["/srv/in/policy.yaml", "/srv/own"].iter().for_each(|path| fixture.chmod(path, 0o644));
    std::fs::remove_dir_all(fixture.root.path().join("srv/log")).unwrap();
    fixture.manifests();
    assert_eq!(fixture.owner("/srv/log"), "101:101 700");
}
