//! What a tool left, as one flat map. Of whatever is random, such as a key, only the description is kept.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use careen_api::yaml;
use serde_json::{Value, json};
use x509_parser::prelude::{FromDer, ParsedExtension, Pem, SubjectPublicKeyInfo, X509Certificate};

pub(super) type Snapshot = BTreeMap<String, String>;

const PLACES: [&str; 7] =
    ["etc/kubernetes", "etc/passwd", "etc/group", "var/lib/kubelet", "var/lib/etcd", "var/lib/careen", "srv"];

/// The content of each file, and an empty one for each folder.
pub(super) fn contents(root: &Path) -> BTreeMap<String, String> {
    let entries = PLACES.iter().flat_map(|place| walkdir::WalkDir::new(root.join(place))).flatten();
    let read = |entry: walkdir::DirEntry| {
        let name = format!("/{}", entry.path().strip_prefix(root).unwrap().display());
        let is_file = entry.file_type().is_file();
        (name, if is_file { std::fs::read_to_string(entry.path()).unwrap() } else { String::new() })
    };
    entries.map(read).collect()
}

pub(super) fn of_files(root: &Path, before: &BTreeMap<String, String>) -> Snapshot {
    let mut snapshot = Snapshot::new();
    for (name, text) in contents(root) {
        let found = root.join(&name[1..]).symlink_metadata().unwrap();
        let access = format!("{}:{} {:o}", found.uid(), found.gid(), found.mode() & 0o7777);
        let content = match name.rsplit('.').next() {
            _ if text.is_empty() => Value::Null,
            Some("yaml" | "conf") => yaml::from_str(&text).unwrap(),
            _ => json!(text),
        };
        let kept = before.get(&name).map(|old| *old == text);
        flatten(&mut snapshot, &name, &json!({"access": access, "kept": kept, "content": content}));
    }
    snapshot.retain(|key, value| !(value == "null" && [" kept", " content"].iter().any(|end| key.ends_with(end))));
    snapshot
}

pub(super) fn object_name(object: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
    format!("{kind} {}/{}", text(&metadata["namespace"]), text(&metadata["name"]))
}

pub(super) fn of_objects(objects: &[Value]) -> Snapshot {
    let mut snapshot = Snapshot::new();
    for mut object in objects.iter().cloned() {
        let created = object["metadata"]["creationTimestamp"].as_str().unwrap().to_owned();
        for field in ["creationTimestamp", "resourceVersion", "uid"] {
            object["metadata"].as_object_mut().unwrap().remove(field);
        }
        let name = object_name(&object);
        if object["kind"] == "Secret" {
            describe_secret(&mut object, &created);
        }
        for key in ["ClusterConfiguration", "kubelet", "config.conf", "kubeconfig", "kubeconfig.conf"] {
            if let Some(document) = object.pointer_mut(&format!("/data/{key}")) {
                *document = yaml::from_str(document.as_str().unwrap()).unwrap();
            }
        }
        // kubeadm copies these from admin.conf, which here is the bench's. The joins of mixed clusters check them.
        if let Some(cluster) = object.pointer_mut("/data/kubeconfig/clusters/0/cluster") {
            cluster.as_object_mut().unwrap().values_mut().for_each(|value| *value = json!("present"));
        }
        let name = if name.contains("bootstrap-token-") { object_name(&object) } else { name };
        flatten(&mut snapshot, &name, &object);
    }
    snapshot
}

fn describe_secret(secret: &mut Value, created: &str) {
    let is_token = secret["type"] == "bootstrap.kubernetes.io/token";
    for value in secret["data"].as_object_mut().unwrap().values_mut() {
        let bytes = STANDARD.decode(value.as_str().unwrap_or_default()).unwrap();
        *value = if is_token { json!(String::from_utf8(bytes).unwrap()) } else { json!(!bytes.is_empty()) };
    }
    if let Some(expiration) = secret.pointer_mut("/data/expiration") {
        let [from, to] = [created, expiration.as_str().unwrap()].map(|time| time.parse::<jiff::Timestamp>().unwrap());
        *expiration = json!(minutes(to.as_second() - from.as_second()));
    }
    // The token that makes kubeadm-certs expire is the only one that the configurations do not give.
    if secret["data"]["description"].as_str().is_some_and(|text| text.contains("kubeadm-certs")) {
        for field in ["/metadata/name", "/data/token-id", "/data/token-secret"] {
            *secret.pointer_mut(field).unwrap() = json!("random");
        }
    }
    if let Some(owner) = secret.pointer_mut("/metadata/ownerReferences/0") {
        ["name", "uid"].iter().for_each(|field| owner[field] = json!(owner[field].is_string()));
    }
}

fn flatten(snapshot: &mut Snapshot, key: &str, value: &Value) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().for_each(|(name, value)| flatten(snapshot, &format!("{key} {name}"), value));
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            items.iter().enumerate().for_each(|(index, value)| flatten(snapshot, &format!("{key} {index}"), value));
        }
        Value::Array(words) if key.ends_with(" command") => {
            let mut flags = BTreeMap::<_, Vec<_>>::new();
            let words =
                words.iter().map(|word| word.as_str().unwrap()).map(|word| word.split_once('=').unwrap_or((word, "")));
            words.clone().for_each(|(name, value)| flags.entry(name).or_default().push(value));
            flags
                .iter()
                .for_each(|(name, values)| flatten(snapshot, &format!("{key} {name}"), &json!(values.join(" "))));
            snapshot.insert(format!("{key} order"), words.map(|(name, _)| name).collect());
        }
        Value::String(text) if text.starts_with("-----BEGIN") => flatten(snapshot, key, &describe_pem(text.as_bytes())),
        Value::String(text) if text.starts_with("LS0tLS1CRUdJT") => {
            flatten(snapshot, key, &describe_pem(&STANDARD.decode(text).unwrap()));
        }
        _ => drop(snapshot.insert(key.to_owned(), value.to_string())),
    }
}

fn describe_pem(text: &[u8]) -> Value {
    let describe = |Pem { label, contents }| match label.as_str() {
        "CERTIFICATE" => describe_certificate(&X509Certificate::from_der(&contents).unwrap().1),
        "PUBLIC KEY" => json!({"key": describe_key(&SubjectPublicKeyInfo::from_der(&contents).unwrap().1)}),
        _ => json!({"format": label}),
    };
    Pem::iter_from_buffer(text).map(|block| describe(block.unwrap())).collect()
}

fn describe_certificate(certificate: &X509Certificate<'_>) -> Value {
    let validity = certificate.validity();
    let mut description = json!({
        "subject": certificate.subject().to_string(),
        "issuer": certificate.issuer().to_string(),
        "lifetime": minutes(validity.not_after.timestamp() - validity.not_before.timestamp()),
        "key": describe_key(certificate.public_key()),
        "signature": certificate.signature_algorithm.algorithm.to_id_string(),
    });
    for extension in certificate.extensions() {
        let (name, content) = match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(_) => ("subjectKeyId".into(), String::new()),
            ParsedExtension::AuthorityKeyIdentifier(_) => ("authorityKeyId".into(), String::new()),
            ParsedExtension::KeyUsage(usage) => ("keyUsage".into(), usage.to_string()),
            other => (extension.oid.to_id_string(), format!("{other:?}")),
        };
        description[name] = json!(format!("{content}{}", if extension.critical { " (critical)" } else { "" }));
    }
    description
}

fn describe_key(key: &SubjectPublicKeyInfo<'_>) -> String {
    format!("{}, {} bytes", key.algorithm.algorithm, key.subject_public_key.data.len())
}

/// To the nearest five, because kubeadm reads the clock once, and then takes its time over large keys.
fn minutes(seconds: i64) -> String {
    format!("{} minutes", (seconds + 150) / 300 * 5)
}
