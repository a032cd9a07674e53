//! Files as people save, join, paste and type them.

use careen_api::{
    addon::{read_manifests, read_values},
    input::decode,
    kubeadm::Documents,
    yaml,
};
use serde_json::json;

use crate::{CLUSTER, accepted, lines, refused};

const FIRST: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nclusterName: demo\napiServer:\n  \
                     certSANs:\n  - \"*.example.com\"\nnetworking:\n  podSubnet: 10.9.0.0/16\n";
const SECOND: &str = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 7\n";

#[test]
fn every_saved_form_reads_the_same() {
    let clean = format!("{FIRST}---\n{SECOND}");
    let documents = yaml::documents(&clean).unwrap();
    let texts = [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', " \t\n"),
        format!("\u{feff}{FIRST}---\n\u{feff}{SECOND}"),
        format!("\u{feff}---\n{FIRST}\u{feff}---\n{SECOND}"),
        format!("{:#}\n{:#}\n", documents[0], documents[1]),
        format!("{:#}", json!(documents)),
    ];
    let wide = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = Documents::parse("k.yaml", &clean).unwrap();
    for bytes in texts.map(String::into_bytes).into_iter().chain([wide]) {
        let text = decode("k.yaml", bytes).unwrap();
        assert_eq!(Documents::parse("k.yaml", &text).as_ref(), Ok(&expected), "{text:?}");
    }
}

#[test]
fn a_mark_is_dropped_and_malformed_text_is_refused() {
    for marked in [&b"\xef\xbb\xbf\xc3\xa9"[..], b"\xff\xfe\xe9\0", b"\xfe\xff\0\xe9"] {
        assert_eq!(decode("k", marked).as_deref(), Ok("é"));
    }
    for malformed in [&b"\xe9"[..], b"\xef\xbb\xbf\xe9", b"\xff\xfea", b"\xfe\xff\xd8\0"] {
        assert!(decode("k", malformed).unwrap_err().to_string().starts_with("k: not UTF-8 text"));
    }
    assert!(yaml::documents("!!binary 6Q==").is_err());
}

#[test]
fn a_typo_is_named_by_its_cause() {
    let typos = [
        ("kind: ", "kind:\u{a0}"),
        ("  podSubnet", "\u{a0} podSubnet"),
        ("apiVersion", "\u{200b}apiVersion"),
        ("demo", "demo\u{a0}"),
        ("demo", "“demo”"),
        ("apiVersion", "```yaml\napiVersion"),
        ("apiVersion", "cat <<EOF\napiVersion"),
        ("apiVersion", "a\0p\0"),
        ("---\n", ""),
        ("---", "  ---"),
        ("---", "—"),
        ("maxPods: ", "maxPods:"),
        ("- \"", "-\""),
        ("\"*.example.com\"", "*.example.com"),
        ("demo", "\"C:\\Users\""),
        ("maxPods", "<<<<<<< HEAD\nmaxPods"),
        ("maxPods", "\u{1b}[36mmaxPods"),
    ];
    let said = typos.map(|(right, wrong)| {
        let text = format!("{FIRST}---\n{SECOND}").replacen(right, wrong, 1);
        match Documents::parse("k.yaml", &text) {
            Ok((_, warnings)) => format!("{wrong:?}\n  warning: {}", lines(&warnings)),
            Err(problems) => format!("{wrong:?}\n  {problems}\n"),
        }
    });
    insta::assert_snapshot!(said.concat());
}

#[test]
fn manifests_joined_without_a_marker_lose_no_object() {
    let object = |name| format!("apiVersion: v1\nkind: Namespace\nmetadata: {{name: {name}}}\n");
    let problems = read_manifests("m.yaml", (object("a") + &object("b")).into()).unwrap_err();
    assert_eq!(problems.to_string(), "m.yaml:4:1: a second apiVersion and kind; put a line of --- between documents");
}

#[test]
fn a_key_without_a_value_is_read_by_its_type() {
    let aws = |group| {
        format!(
            "{CLUSTER}spec: {{provider: {{aws: {{region: eu-west-1, state: 's3://abc/d', groups: {{control-plane: {group}}}}}}}}}"
        )
    };
    assert_eq!(accepted(&aws("")), accepted(&aws("{}")));
    assert_eq!(
        refused("kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nfeatureGates: {A: null}"),
        "c.yaml:3:19: featureGates.A: expected true or false, not null"
    );
}

#[test]
fn every_document_of_a_values_file_counts() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "a: 1\n---\n---\nb: 2\n").unwrap();
    assert_eq!(read_values(file.path()).unwrap().1, [json!({"a": 1}), json!({"b": 2})]);
}
