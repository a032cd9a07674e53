//! Local clusters in containers of Debian's real Docker and Podman, and native ones inside a container.

use std::path::Path;
use std::process::Command;

use crate::harness::{Host, Lab, lab_file};
use crate::scenario::assert_says;
use crate::support::{attempt, eventually, installed, succeeds};

const WEB: &str = "kubectl run web --image busybox:lab --port 80 -l app=web -- sh -c \
    'mkdir /w; echo -n hello >/w/index.html; exec httpd -f -p 0.0.0.0:80 -h /w'";

struct User<'a> {
    host: Host<'a>,
    name: &'static str,
    /// The engine's command.
    engine: &'static str,
    variables: &'static str,
}

fn with_engine<'a>(lab: &'a Lab, number: u8, engine: &str) -> Host<'a> {
    let (host, mut install) = (lab.boot(number), Command::new(lab_file("engine")));
    install.env("LAB", &lab.name).arg(installed("CAREEN_TEST_LAB")).args([&number.to_string(), engine]);
    succeeds(install.arg(installed("CAREEN_CACHE")), b"");
    host
}

impl User<'_> {
    fn line(&self, script: &str) -> String {
        self.host.write("/home/script", script);
        let Self { name, variables, .. } = self;
        let folders = "CAREEN_HOME=/home/dev/state CAREEN_CACHE=/home/cache KUBECONFIG=/home/dev/kubeconfig";
        format!("cd /home/dev; runuser -u {name} -- env {folders} {variables} bash -e /home/script 2>&1")
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        let output = self.host.command(&self.line(script)).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{script}:\n{text}");
        text
    }

    #[track_caller]
    fn gets(&self, script: &str) -> String {
        eventually(script, || attempt(&mut self.host.command(&self.line(script))))
    }

    fn describe(&self, local: &str) {
        let file = format!(
            "{{apiVersion: careen.dev/v1alpha1, kind: Cluster, metadata: {{name: dev}}, spec: {{provider: {{local: {local}}}}}}}"
        );
        self.host.write("/home/dev/cluster.yaml", file);
    }

    /// With the host's network, and this machine's Python.
    fn assert_usable(&self) {
        self.run("careen kubeconfig get dev >own.kubeconfig");
        let mut usable = Command::new("nsenter");
        usable.arg(format!("--net={}", self.host.path("").with_file_name("ns/net").display()));
        succeeds(
            usable.arg(lab_file("usable")).arg(self.host.path("/home/dev/own.kubeconfig")).args(["--timeout", "180"]),
            b"",
        );
    }

    /// `engine_host` has the volume, in which only the cache stays.
    fn assert_nothing_is_left(&self, engine_host: &Host<'_>) {
        let engine = self.engine;
        let left = self.run(&format!(
            "{engine} ps -aq; {engine} volume ls -q; {engine} network ls --format '{{{{.Name}}}}' | grep -vxE 'bridge|host|none|podman|lab' || true
             find state/*/ -mindepth 1 -maxdepth 1; test ! -e kubeconfig"
        ));
        assert_eq!(left, "careen\n");
        let in_volume = format!("find /home/{engine}/volumes/careen/_data/homes -mindepth 3 -maxdepth 3");
        assert_eq!(engine_host.run(&in_volume), "");
        for host in [&self.host, engine_host] {
            eventually("careen to end", || attempt(&mut host.command("! pgrep -a 'careen|kubelet' >&2")));
        }
    }

    fn lives_a_clusters_life(&self) {
        self.describe("{}");
        assert_says(&self.run("careen up -f cluster.yaml"), &["is ready"]);
        self.run("careen image load dev /images/busybox.tar");
        self.assert_usable();
        self.run(&format!("{WEB}; kubectl expose pod web --type LoadBalancer --port 8080 --target-port 80"));
        let balanced = "curl -sfm5 $(kubectl get service web -o jsonpath={..ingress[0].ip}):8080";
        assert_eq!(self.gets(balanced), "hello");

        self.run("kubectl create service nodeport web-port --tcp 80 --node-port 30080; kubectl set selector service web-port app=web");
        self.describe("{ports: [{host: 8081, node: 30080}]}");
        assert!(!self.run("careen up -f cluster.yaml").contains("Starting the container"));
        assert_eq!(self.gets("curl -sfm5 127.0.0.1:8081"), "hello");
        let status =
            self.run("careen status dev; careen exec dev control-plane-1 -- sh -c 'uname -n; exit 7' || echo code $?");
        assert_says(&status, &[self.engine, "127.0.0.1:8081 -> 30080/TCP", "control-plane-1\ncode 7"]);

        assert_says(&self.run("careen stop dev; careen list; careen dump dev --to dump"), &["stopped"]);
        self.run("test -O dump/status.yaml; test -d dump/nodes/control-plane-1/pods; ! curl -s 127.0.0.1:8081");
        // The cluster remembers its runner.
        self.run("CAREEN_RUNNER=native careen start dev");
        assert_eq!([self.gets(balanced), self.gets("curl -sfm5 127.0.0.1:8081")], ["hello", "hello"]);
    }

    /// Kills it after each of these times: in turn careen alone, and its engine's command with it.
    fn survives_kills(&self, engine_host: &Host<'_>, seconds: &[&str]) {
        for (index, seconds) in seconds.iter().enumerate() {
            let kill = format!("timeout {} -s KILL {seconds} careen", if index % 2 == 0 { "--foreground" } else { "" });
            self.run(&format!("{kill} up dev || true; {kill} down dev || true; careen down dev"));
            self.assert_nothing_is_left(engine_host);
        }
        let interrupted = seconds.iter().map(|seconds| format!("timeout -s KILL {seconds} careen up dev || true\n"));
        self.run(&(interrupted.collect::<String>() + "careen up dev; careen down dev"));
        self.assert_nothing_is_left(engine_host);
    }
}

const MANY_MOMENTS: [&str; 12] = ["0.05", "0.1", "0.15", "0.2", "0.3", "0.4", "0.55", "0.7", "1", "1.5", "3", "6"];

#[test]
fn a_user_of_the_docker_group_needs_no_sudo() {
    let lab = Lab::new();
    let user = User { host: with_engine(&lab, 1, "docker"), name: "dev", engine: "docker", variables: "" };
    assert_says(&user.run("careen doctor; careen up --dry-run"), &["Using the runner docker", "docker answers"]);
    user.lives_a_clusters_life();
    user.run("careen down dev; careen run -- kubectl get node control-plane-1");
    user.assert_nothing_is_left(&user.host);
}

#[test]
#[ignore = "slow"]
fn with_docker_mounts_snapshots_and_pools_work_and_no_kill_leaves_anything() {
    let lab = Lab::new();
    let user = User { host: with_engine(&lab, 1, "docker"), name: "dev", engine: "docker", variables: "" };
    user.describe("{images: [/images/busybox.tar]}");
    user.run(
        "careen up -f cluster.yaml; kubectl create configmap kept; mkdir 'a, \"b\"'; echo shared >'a, \"b\"/file'",
    );
    user.describe("{images: [/images/busybox.tar], mounts: [{host: 'a, \"b\"', node: /data}]}");
    let seen = user.run("careen up -f cluster.yaml; careen exec dev control-plane-1 -- cat /data/file");
    assert_says(&seen, &["The cluster restarts", "shared\n"]);
    user.assert_usable();

    user.run("careen snapshot save dev base; careen snapshot save dev base --replace; careen down dev");
    user.run("careen pool set warm --size 1 --snapshot base --wait");
    assert!(!user.run("careen run --pool warm -- kubectl get configmap kept").contains("makes its own"));
    user.run("careen pool delete warm; careen snapshot delete base");
    user.assert_nothing_is_left(&user.host);
    user.survives_kills(&user.host, &MANY_MOMENTS);
}

#[test]
#[ignore = "slow"]
fn root_has_the_same_with_podman() {
    let lab = Lab::new();
    let host = with_engine(&lab, 1, "podman");
    let user = User { host, name: "root", engine: "podman", variables: "CAREEN_RUNNER=podman" };
    user.lives_a_clusters_life();
    user.run("careen down dev; careen run -- kubectl get node control-plane-1");
    user.survives_kills(&user.host, &MANY_MOMENTS);
}

/// As on a Mac: the engine has another network, and this machine's programs cannot go into the image.
#[test]
#[ignore = "slow"]
fn an_engine_on_another_machine_gets_a_relay() {
    let lab = Lab::new();
    let (engine_host, host) = (with_engine(&lab, 2, "docker"), with_engine(&lab, 1, "clients"));
    let user = User { host, name: "dev", engine: "docker", variables: "DOCKER_HOST=tcp://192.0.2.2:2375" };
    // What a fetch of the base system would have left.
    let base = Path::new("/home/cache/systems/debian-base-bookworm-v1.0.6-amd64");
    std::fs::create_dir_all(user.host.path(&base.parent().unwrap().to_string_lossy())).unwrap();
    let mut copy = Command::new("cp");
    succeeds(
        copy.arg("-aT").arg(installed("CAREEN_TEST_LAB").join("rootfs")).arg(user.host.path(&base.to_string_lossy())),
        b"",
    );
    user.host.run("rm /usr/sbin/chroot");
    user.lives_a_clusters_life();

    user.describe("{ports: [{host: 8081, node: 30080}, {host: 80, node: 30080}]}");
    assert_says(&user.run("! careen up -f cluster.yaml"), &["could not listen on 127.0.0.1:80"]);
    assert_eq!(user.gets("curl -sfm5 127.0.0.1:8081"), "hello");
    // A registry on the user's loopback, for which the forwarded port stands in.
    user.describe("{ports: [{host: 8081, node: 30080}], registries: [{name: 'localhost:8081'}]}");
    user.run("careen up -f cluster.yaml");
    let fetch = "careen exec dev control-plane-1 -- timeout 5 bash -c 'exec 3<>/dev/tcp/127.0.0.1/8081; printf \"GET / HTTP/1.0\\r\\n\\r\\n\" >&3; grep hello <&3'";
    assert_eq!(user.gets(fetch), "hello\n");
    user.run("env -u DOCKER_HOST careen down dev");
    user.assert_nothing_is_left(&engine_host);
}

#[test]
#[ignore = "slow"]
fn native_clusters_work_in_a_privileged_container_and_another_says_what_it_lacks() {
    let lab = Lab::new();
    let host = with_engine(&lab, 1, "docker");
    host.run(
        "tar -c -C / --exclude=usr/local/*/* --exclude=usr/share bin sbin lib lib64 usr etc tmp | docker import - job",
    );
    let job = |options: &str, script: &str| {
        format!(
            "docker run --rm {options} -v /home/cache:/cache -e CAREEN_CACHE=/cache -e CAREEN_OFFLINE job bash -ec '{script}'"
        )
    };
    assert_says(&host.fails(1, &job("", "careen up")), &["CAP_SYS_ADMIN", "/sys/fs/cgroup is read-only", "privileged"]);
    let life =
        "careen up; careen exec default control-plane-1 -- kubectl create configmap kept; careen stop; careen start
        careen snapshot save default base; careen down; careen up --snapshot base
        careen exec default control-plane-1 -- kubectl get configmap kept
        careen down; careen snapshot delete base; ! grep disks /proc/mounts";
    host.run(&job("--privileged", life));
}
