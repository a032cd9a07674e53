//! A whole provider in one file: lab hosts as machines, brought up and down through the seam.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use careen_api::cluster::{ClusterFile, GATEWAY, NodeSpec, Resolved};
use careen_cluster::dump::Dump;
use careen_cluster::{
    ClusterFolder, ClusterProvider, Consent, Deletion, Goal, Home, Machine, MachineState, Machines, Progress,
    UpOptions, converge,
};
use careen_components::Settings;
use careen_core::{Reporter, Result};
use careen_lifecycle::Cluster;

use crate::harness::{Host, Lab, Switch, lab_file};
use crate::support::succeeds;

struct LabHosts<'a> {
    lab: &'a Lab,
    hosts: Rc<RefCell<BTreeMap<String, Host<'a>>>>,
}

impl Machines for LabHosts<'_> {
    fn list(&self) -> Result<Vec<Machine>> {
        Ok(self
            .hosts
            .borrow()
            .keys()
            .map(|name| Machine { name: name.clone(), state: MachineState::Running })
            .collect())
    }

    async fn prepare(&self, _: &Reporter) -> Result<String> {
        Ok("https://192.0.2.1:6443".into())
    }

    async fn boot(&self, node: &NodeSpec, _: &Reporter) -> Result<()> {
        let number = node.name.strip_prefix("worker-").map_or(1, |index| index.parse::<u8>().unwrap() + 1);
        let host = self.lab.boot(number);
        // The control plane stands in for the gateway.
        for chain in ["OUTPUT", "PREROUTING"] {
            host.run(&format!("iptables -t nat -A {chain} -d {GATEWAY} -j DNAT --to 192.0.2.1"));
        }
        self.hosts.borrow_mut().insert(node.name.clone(), host);
        Ok(())
    }

    async fn halt(&self, machine: &str) -> Result<()> {
        self.hosts.borrow()[machine].run("systemctl stop kubelet");
        Ok(())
    }

    async fn destroy(&self, machine: &str) -> Result<()> {
        self.hosts.borrow_mut().remove(machine);
        Ok(())
    }

    async fn destroy_all(&self) -> Result<()> {
        self.hosts.borrow_mut().clear();
        Ok(())
    }

    fn careen_on(&self, machine: &str, arguments: &[&str]) -> Result<tokio::process::Command> {
        let mut command = self.hosts.borrow()[machine].command(r#"exec careen "$@""#);
        command.arg("careen").args(arguments);
        Ok(command.into())
    }

    async fn write_file(&self, machine: &str, path: &Path, content: &str) -> Result<()> {
        self.hosts.borrow()[machine].write(path.to_str().unwrap(), content);
        Ok(())
    }

    async fn read_file(&self, machine: &str, path: &Path) -> Result<String> {
        let path = self.hosts.borrow().get(machine).map(|host| host.path(path.to_str().unwrap()));
        Ok(std::fs::read_to_string(path.unwrap_or_default())?)
    }
}

struct LabProvider<'a> {
    machines: LabHosts<'a>,
    folder: ClusterFolder,
    file: ClusterFile,
}

#[async_trait(?Send)]
impl ClusterProvider for LabProvider<'_> {
    async fn up(&self, options: &UpOptions, reporter: &Reporter) -> Result<bool> {
        let resolved = Resolved { etcd_tag: Some("3.5.16-0".into()), ..Resolved::default() };
        let (_lock, goal) = (self.folder.lock(reporter).await?, Goal::new(self.file.clone(), resolved)?);
        Ok(!converge(&self.machines, &self.folder, &goal, options.timeout, reporter).await?.actions.is_empty())
    }

    async fn progress(&self) -> Result<Progress> {
        self.folder.kubeconfig().map(Progress::ready)
    }

    async fn down(&self, _: Consent, _: &Reporter) -> Result<Deletion> {
        self.machines.destroy_all().await?;
        std::fs::remove_dir_all(self.folder.path())?;
        Ok(Deletion::Done)
    }

    async fn dump(&self, target: &Path, _: &Reporter) -> Result<()> {
        let dump = Dump::begin(target, self.folder.path())?;
        dump.add_objects(&self.folder).await.and(dump.finish())
    }
}

#[tokio::test]
async fn a_provider_of_one_file_gets_up_drain_and_down_from_the_seam() {
    let (lab, scratch, silent) = (Lab::new(), tempfile::tempdir().unwrap(), &Reporter::silent());
    let (_network, hosts) = (lab.keep_switch(), Rc::<RefCell<_>>::default());
    Switch::enter(&lab.name);
    let (home, kubeconfig) = (Home::at(scratch.path()).unwrap(), scratch.path().join("kubeconfig"));
    let folder = home.cluster("own").unwrap();
    let with_workers = |count: u8| {
        let text = format!(
            "{{apiVersion: careen.dev/v1alpha1, kind: Cluster, metadata: {{name: own}}, spec: {{workers: [{{count: {count}}}]}}}}\n\
             ---\n{{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, cgroupDriver: systemd}}"
        );
        let file = ClusterFile::parse("own.yaml", &text, "/").unwrap().0;
        let machines = LabHosts { lab: &lab, hosts: hosts.clone() };
        let provider = Box::new(LabProvider { machines, folder: folder.clone(), file: file.clone() });
        Cluster { folder: folder.clone(), file, provider }
    };
    let mut options = UpOptions::throwaway(home.clone(), Settings::from_env().unwrap(), Duration::from_mins(3));
    options.kubeconfig = Some(kubeconfig.clone());
    let nodes = || hosts.borrow()["control-plane-1"].run("kubectl get nodes -o name");

    assert!(with_workers(1).up(&options, silent).await.unwrap());
    succeeds(lab.on_switch(lab_file("usable")).arg(&kubeconfig).args(["--node", "worker-1", "--timeout", "180"]), b"");
    assert!(!with_workers(1).up(&options, silent).await.unwrap());
    assert_eq!(nodes(), "node/control-plane-1\nnode/worker-1\n");

    assert!(with_workers(0).up(&options, silent).await.unwrap());
    assert_eq!((nodes().as_str(), hosts.borrow().len()), ("node/control-plane-1\n", 1));

    assert_eq!(with_workers(0).provider.down(Consent::THROWAWAY, silent).await.unwrap(), Deletion::Done);
    assert!(!folder.exists() && !lab.script("root").arg("1").status().unwrap().success());
}
