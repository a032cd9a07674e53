//! `CAREEN_OFFLINE=1`.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::{addon, folder_with};

#[test]
fn no_source_is_fetched_from_another_host() {
    // This address is not loopback, and yet Linux would connect to the listener by it.
    let elsewhere = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = format!("0.0.0.0:{}", elsewhere.local_addr().unwrap().port());
    let redirector = TcpListener::bind("127.0.0.1:0").unwrap();
    let (near, answer) =
        (redirector.local_addr().unwrap(), format!("HTTP/1.1 302 \r\nlocation: http://{host}/a\r\n\r\n"));
    std::thread::spawn(move || {
        for mut connection in redirector.incoming().flatten() {
            drop(connection.read(&mut [0; 4096]).and_then(|_| connection.write_all(answer.as_bytes())));
        }
    });
    let chart = format!(
        "{{apiVersion: v2, name: c, version: 1.0.0, dependencies: [{{name: d, version: 1.0.0, repository: 'http://{host}'}}]}}"
    );
    let folder = folder_with(&[
        ("chart/Chart.yaml", &chart),
        ("kustomization.yaml", &format!("resources: ['http://{host}/a.git']")),
    ]);
    let remote =
        ["http://HOST/a.yaml", "oci+http://HOST/a:1", "helm+http://HOST/a", "git+http://HOST/a", "git+ssh://HOST/a"];
    let sources = remote.map(|source| source.replace("HOST", &host));
    for source in sources.into_iter().chain([format!("http://{near}/a.yaml"), "chart".into(), ".".into()]) {
        let code = if source.contains("127.0.0.1") { 1 } else { 2 };
        let (_, messages) = addon(folder.path(), &format!("permissions far --source {source}"), "", code);
        assert!(messages.contains("CAREEN_OFFLINE is set"), "{source}: {messages}");
    }
    elsewhere.set_nonblocking(true).unwrap();
    assert!(elsewhere.accept().is_err());
}
