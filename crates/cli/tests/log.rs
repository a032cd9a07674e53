//! The real binary's debug log, against servers on loopback.
#![expect(clippy::unwrap_used, reason = "the helpers of a test may panic as the test itself may")]

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

/// In every token, password, signature and Secret here.
const SECRET: &str = "hunter2";

/// Gives these answers in turn, and then the last one again. Returns its URL.
fn serve(answers: &'static [(u16, &str)]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (index, stream) in listener.incoming().flatten().enumerate() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let (status, body) = answers[index.min(answers.len() - 1)];
            let head = format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}", body.len());
            drop(write!(&stream, "{head}\r\nset-cookie: {SECRET}\r\n\r\n{body}"));
        }
    });
    url
}

/// Runs careen beside `file.yaml`, and gives its standard error.
fn careen(arguments: &str, log: &str, file: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("file.yaml"), file).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_careen"));
    command.args(arguments.split(' ')).current_dir(&folder).env_clear().env("HOME", folder.path());
    command.envs([("CAREEN_OFFLINE", "1"), ("CAREEN_LOG", log), ("PASSWORD", SECRET)]);
    String::from_utf8(command.output().unwrap().stderr).unwrap()
}

#[track_caller]
fn assert_logged(log: &str, wanted: &[&str]) {
    assert!(wanted.iter().all(|words| log.contains(words)), "{log}");
    assert!(!log.contains(SECRET) && !log.contains(&BASE64_STANDARD.encode(format!("me:{SECRET}"))), "{log}");
}

#[test]
fn a_download_is_logged_without_its_login_signature_or_content() {
    const MANIFEST: &str = "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {password: hunter2}}";
    let url = serve(&[(503, SECRET), (200, MANIFEST)]);
    let addon = format!(
        "apiVersion: careen.dev/v1alpha1\nkind: Addon\nmetadata: {{name: a}}\nspec:\n  source:\n    \
         url: {url}/a.yaml?signature={SECRET}\n    credentials: {{username: me, passwordEnv: PASSWORD}}\n"
    );
    let log = careen("addon permissions -f file.yaml -v", "", &addon);
    let answers = [503, 200].map(|status| format!("GET {url}/a.yaml: {status}"));
    assert_logged(&log, &["fetch-a started", &answers[0], "again in", &answers[1], "fetch-a finished"]);
}

#[test]
fn no_selection_lets_in_a_token_or_a_body_of_kubernetes() {
    // kube's own warning quotes an answer that it cannot parse.
    let url = serve(&[(200, r#"{"kind": "Secret", "data": {"password": "hunter2""#)]);
    let kubeconfig = format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
         clusters: [{{name: c, cluster: {{server: '{url}'}}}}]\nusers: [{{name: u, user: {{token: {SECRET}}}}}]\n"
    );
    for selection in ["1", "trace", "kube_client=trace"] {
        let log = careen("addon list --kubeconfig file.yaml", selection, &kubeconfig);
        assert_logged(&log, &["http.method=GET", &format!("http.url={url}/"), "http.status_code=200"]);
    }
}

#[test]
fn the_log_is_on_only_when_asked_for() {
    let first_line = concat!("careen ", env!("CARGO_PKG_VERSION"), " on ");
    for (arguments, log, is_on) in [
        ("list", "", false),
        ("list", "0", false),
        ("list", "1", true),
        ("list", "kube_client", false),
        ("-v list", "", true),
        ("list -v --progress quiet", "", true),
        ("list --debug-log", "", true),
        ("version -v=0", "", false),
        ("version --v 5", "", true),
        ("version --debug-log", "", true),
    ] {
        let errors = careen(arguments, log, "");
        assert!(if is_on { errors.contains(first_line) } else { errors.is_empty() }, "{arguments}, {log:?}: {errors}");
    }
    assert!(careen("list", "careen=loud", "").contains(r#"CAREEN_LOG is "careen=loud""#));
    assert!(careen("-v version", "", "").contains("write -v=1"));
}

#[test]
fn a_parent_gets_the_log_as_events() {
    let errors = careen("list --debug-log --progress json", "", "");
    let events: Vec<careen_core::Event> = errors.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(matches!(events[0], careen_core::Event::Log { .. }), "{errors}");
}

#[cfg(feature = "aws")]
#[test]
fn the_cloud_controller_keeps_its_own_flag() {
    assert_eq!(careen("aws cloud-controller -v=2 --help", "", ""), "");
}
