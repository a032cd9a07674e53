//! What a test does, as a program: `cargo run -p careen-testing --example config_map`. It needs careen and kubectl.

use std::error::Error;

use careen_testing::Cluster;

fn main() -> Result<(), Box<dyn Error>> {
    let cluster = Cluster::start()?;
    let kubectl = |line: &str| cluster.command("kubectl").args(line.split(' ')).output();

    assert!(kubectl("create configmap greeting --from-literal=word=hello")?.status.success());
    assert_eq!(kubectl("get configmap greeting -o jsonpath={.data.word}")?.stdout, b"hello");
    Ok(())
}
