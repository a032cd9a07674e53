//! One API server for all the tests of a binary.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

/// The server ends when its standard input does, which is when this process does, however it ends.
static SERVER: LazyLock<(Child, PathBuf)> = LazyLock::new(|| {
    let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../lab/apiserver"));
    command.arg(lab()).args(["sh", "-c", "echo \"$KUBECONFIG\"; cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let kubeconfig =
        BufReader::new(child.stdout.as_mut().unwrap()).lines().next().expect("the API server did not start");
    (child, kubeconfig.unwrap().into())
});

fn lab() -> PathBuf {
    std::env::var_os("CAREEN_TEST_LAB").expect("CAREEN_TEST_LAB is not set: run these tests with scripts/test").into()
}

pub(crate) fn kubeconfig() -> &'static Path {
    &SERVER.1
}

/// Gives standard output.
#[track_caller]
pub(crate) fn kubectl(arguments: &str, input: &str) -> String {
    let mut command = Command::new(lab().join("bin/kubectl"));
    command
        .env("KUBECONFIG", kubeconfig())
        .env("KUBECACHEDIR", kubeconfig().with_file_name("cache"))
        .args(arguments.split(' '));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    std::io::Write::write_all(&mut child.stdin.take().unwrap(), input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "kubectl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
