use careen_api::agent::{AgentConfiguration, AgentFile, MachineList};

const AGENT: &str = "apiVersion: careen.dev/v1alpha1\nkind: AgentConfiguration\n";
const JOIN: &str = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n";

fn with_file<T>(text: &str, read: impl Fn(&std::path::Path) -> Result<T, careen_api::Problems>) -> Result<T, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    read(file.path()).map_err(|problems| problems.to_string().replace(file.path().to_str().unwrap(), "f"))
}

#[test]
fn an_attested_join_needs_no_discovery_and_survives_being_written() {
    let hash = format!("sha256:{}", "a".repeat(64));
    let text = format!("{AGENT}attestation: {{verifiers: ['a:1'], caCertHashes: ['{hash}'], aws: {{}}}}\n{JOIN}");
    let (file, _) = with_file(&text, |path| AgentFile::read(path, &|| None)).unwrap();
    assert!(!file.founds() && !file.is_control_plane());
    assert_eq!(with_file(&file.to_yaml().unwrap(), |path| AgentFile::read(path, &|| None)).unwrap().0, file);
}

#[test]
fn every_problem_of_an_agent_s_file_is_named() {
    let faulty = [
        AGENT.to_owned(),
        format!("{AGENT}{JOIN}"),
        format!("{AGENT}attestation:\n  verifiers: [a]\n  caCertHash: []\n{JOIN}controlPlane: {{}}\n"),
        format!("{AGENT}attestation:\n  secret: {{machine: A, secretFile: s}}\n{JOIN}controlPlane: {{}}\n"),
        format!(
            "{AGENT}attestation:\n  aws: {{controlPlaneRoles: [a, x/b], workerRoles: [a]}}\n{}",
            JOIN.replace("Join", "Init")
        ),
        JOIN.to_owned(),
    ];
    insta::assert_snapshot!(
        faulty.map(|text| with_file(&text, |path| AgentFile::read(path, &|| None)).unwrap_err()).join("\n\n")
    );
}

#[test]
fn machines_share_neither_a_name_nor_a_secret_and_no_secret_is_shown() {
    let machine = |name, secret: &str| format!("- {{name: {name}, secret: {secret}, addresses: []}}\n");
    let (long, head) = ("s".repeat(32), AGENT.replace("AgentConfiguration", "MachineList"));
    let text = format!("{head}machines:\n{}{}{}", machine("a", &long), machine("b", &long), machine("a", "short"));
    insta::assert_snapshot!(with_file(&text, MachineList::read).err().unwrap());
}

#[test]
fn the_published_schemas_are_current() {
    crate::assert_published("agent-configuration.json", &AgentConfiguration::json_schema());
    crate::assert_published("machine-list.json", &MachineList::json_schema());
}
