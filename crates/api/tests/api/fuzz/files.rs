//! Whatever is accepted reads back the same once written, and whatever is refused is told why.

use careen_api::{
    Problems,
    addon::read_manifests,
    cluster::{ClusterFile, Resolved, expand},
    kubeadm::Documents,
    yaml,
};
use serde_json::Value;

use super::{fuzz, mutate};

const YAML: [&str; 4] = [
    "a: &a {p: 1, q: [yes, 0x1F, 1e3, .5, ~]}\nb:\n  <<: *a\n  ? c\n  : - - d\n    - e: 'it''s'\n",
    "- |\n  one\n\n   two\n- >-\n  three\n  four\n- \"\\u00e9\\n\\\n  five\" # six\n- !!binary YQ==\n",
    "%YAML 1.1\n---\na: b\n  c\n...\n---\n- 1_000\n- 2001-02-03\n- -1.5e300\n",
    "{\n\t\"a\": [1, -2.5, null, \"\\ud83d\\udea2\\/\"],\n\t\"b\":{\"<<\":true}\n}\n",
];
const CLUSTERS: [&str; 4] = [
    include_str!("../data/cluster-full.yaml"),
    include_str!("../../../../../examples/cluster.yaml"),
    include_str!("../../../../../examples/aws.yaml"),
    include_str!("../../../../../examples/ssh.yaml"),
];
const KUBEADM: [&str; 2] = [include_str!("../data/v1beta3.yaml"), include_str!("../data/v1beta3-migrated.yaml")];
const MANIFESTS: [&str; 2] = [
    "apiVersion: v1\nkind: Secret\nmetadata: {name: a, namespace: b, labels: {c: d}}\ndata: {e: YQ==}\n---\n\
     apiVersion: v1\nkind: PodList\nitems:\n- metadata: {name: a}\n  spec: {containers: [{name: a, args: [b]}]}\n",
    r#"{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "a/v1", "kind": "A", "metadata": {"name": "a"}}]}"#,
];

fn assert_explained(problems: &Problems, text: &str) {
    assert!(problems.iter().next().is_some());
    for problem in problems.iter() {
        assert!(problem.position.is_none_or(|at| at.line <= text.lines().count() + 1), "{problem}");
        // These are serde's words, which name no field.
        let is_raw = ["invalid type", "invalid value", "missing field", "unknown variant"]
            .iter()
            .any(|words| problem.message.contains(words));
        let quotes_a_parser = ["a json patch", "invalid TOML"].iter().any(|words| problem.message.contains(words));
        assert!(!is_raw || quotes_a_parser, "{problem}");
    }
}

#[test]
fn yaml_means_the_same_in_every_form() {
    fuzz(
        3000,
        |rng| mutate::text(rng, &YAML),
        |text| {
            let read = yaml::documents(text);
            assert_eq!(yaml::documents(&text.replace('\n', "\r\n")).ok(), read.clone().ok());
            let Ok(documents) = read else { return false };
            assert_eq!(yaml::documents(&yaml::stream(documents.clone())).unwrap(), documents);
            for document in documents {
                assert_eq!(yaml::from_str::<Value>(&document.to_string()).unwrap(), document);
                assert_eq!(yaml::from_str::<Value>(&format!("{document:#}")).unwrap(), document);
            }
            true
        },
    );
}

fn cluster_file_reads_back(text: &str) -> bool {
    let parse = |text: &str| ClusterFile::parse("c.yaml", text, "/");
    let Ok((file, _)) = parse(text).inspect_err(|problems| assert_explained(problems, text)) else { return false };
    assert_eq!(parse(&file.to_yaml().unwrap()).unwrap().0, file);
    yaml::documents(&expand(&file, &Resolved::default()).unwrap().to_annotated_yaml().unwrap()).unwrap();
    let documents = yaml::documents(text).unwrap();
    assert!(file.addons.len() >= documents.iter().filter(|document| document["kind"] == "Addon").count());
    true
}

#[test]
fn cluster_files() {
    fuzz(150, |rng| mutate::file(rng, &CLUSTERS), |text| cluster_file_reads_back(text));
}

#[test]
fn kind_files() {
    let seeds = [include_str!("../data/kind-full.yaml")];
    fuzz(150, |rng| mutate::file(rng, &seeds), |text| cluster_file_reads_back(text));
}

#[test]
fn addon_documents() {
    let seeds = [include_str!("../data/addons-full.yaml")];
    fuzz(
        150,
        |rng| format!("{}---\n{}", crate::CLUSTER, mutate::file(rng, &seeds)),
        |text| cluster_file_reads_back(text),
    );
}

#[test]
fn kubeadm_files() {
    fuzz(
        150,
        |rng| mutate::file(rng, &KUBEADM),
        |text| {
            let parse = |text: &str| Documents::parse("k.yaml", text).map(|(documents, _)| documents);
            let Ok(documents) = parse(text).inspect_err(|problems| assert_explained(problems, text)) else {
                return false;
            };
            if documents != Documents::default() {
                assert_eq!(parse(&documents.to_yaml().unwrap()).unwrap(), documents);
                // A timeout moves between these two, and would add the one that is missing.
                if documents.init.is_some() == documents.cluster.is_some()
                    && let Ok(old) = documents.to_v1beta3_yaml()
                {
                    assert_eq!(parse(&old).unwrap().to_v1beta3_yaml().unwrap(), old);
                }
            }
            true
        },
    );
}

#[test]
fn manifests() {
    fuzz(
        1000,
        |rng| mutate::file(rng, &MANIFESTS),
        |text| {
            let read = |text: &str| {
                let manifests = read_manifests("m.yaml", text.into());
                manifests.map(|all| all.into_iter().map(|manifest| manifest.value).collect::<Vec<_>>())
            };
            let Ok(objects) = read(text).inspect_err(|problems| assert_explained(problems, text)) else { return false };
            assert_eq!(read(&yaml::stream(objects.clone())).unwrap(), objects);
            assert_eq!(
                read(&objects.iter().map(|object| format!("{object:#}\n")).collect::<String>()).unwrap(),
                objects
            );
            true
        },
    );
}
