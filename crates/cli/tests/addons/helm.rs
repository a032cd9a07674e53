//! A chart gives what the real Helm gives.

use std::path::Path;
use std::process::{Command, Output};

use careen_components::{Cache, Program, Settings};
use careen_core::Reporter;

use crate::api_server::{kubeconfig, kubectl};
use crate::{addon, folder_with};

const CHART: &str = "{apiVersion: v2, name: c, version: 1.0.0}";
/// Every value with its Go type, in hexadecimal so that no quoting can differ.
const TYPED_VALUES: &str = r#"
{{- define "typed" }}{{ kindOf . }}
  {{- if kindIs "map" . }}({{ range $key, $value := . }}{{ $key }}:{{ include "typed" $value }},{{ end }})
  {{- else if kindIs "slice" . }}({{ range . }}{{ include "typed" . }},{{ end }})
  {{- else }}={{ . }}{{ end }}
{{- end }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {key: values{{ include "typed" .Values.AsMap | printf "%x" }}}}"#;

#[tokio::main(flavor = "current_thread")]
async fn real_helm(folder: &Path) -> Command {
    let program = Cache::new(Settings::from_env().unwrap()).program(Program::Helm, &Reporter::silent()).await;
    let mut command = Command::new(program.unwrap());
    command.env_clear().env("HOME", folder).env("KUBECONFIG", kubeconfig()).current_dir(folder);
    command
}

fn values_in(output: &Output) -> Option<String> {
    let text = String::from_utf8_lossy(&output.stdout);
    let (_, rest) = text.split_once("key: values").filter(|_| output.status.success())?;
    Some(rest.chars().take_while(char::is_ascii_hexdigit).collect())
}

fn generated_flags(rng: &mut fastrand::Rng) -> Vec<String> {
    let keys = ["a", "tag", "a.b", "list[0]", "list[1].n", r"a\.b", "kept", "kept.deep", "é", "a[x]"];
    let plain =
        ["20261230", "007", "1.10", "true", "null", "", "x y", "{x,y}", "{1,}", r"p\,q", "a=b", "[a]", "$(id)", "-1"];
    let json = ["1", "20261230", r#""x,y""#, "[1,null]", r#"{"k":{}}"#, "null"];
    let files = ["one.txt", r"t\,wo.txt", "{one.txt,one.txt}", "absent"];
    let kinds =
        [("set", &plain[..]), ("set", &plain), ("set-string", &plain), ("set-json", &json), ("set-file", &files)];
    let flag = |rng: &mut fastrand::Rng| {
        let (name, values) = rng.choice(kinds).unwrap();
        let pairs =
            (0..rng.usize(1..3)).map(|_| format!("{}={}", rng.choice(keys).unwrap(), rng.choice(values).unwrap()));
        format!("--{name}={}", Vec::from_iter(pairs).join(","))
    };
    (0..rng.usize(1..4)).map(|_| flag(rng)).collect()
}

#[test]
fn set_and_its_like_give_what_helm_gives() {
    let folder = folder_with(&[
        ("chart/Chart.yaml", CHART),
        ("chart/templates/c.yaml", TYPED_VALUES),
        ("chart/values.yaml", "kept: {deep: 1}"),
        ("v.yaml", "list: [{n: 20261230}, {m: 2}]"),
        ("one.txt", "1\n"),
        ("t,wo.txt", "two"),
    ]);
    let known = ["tag=20261230", "a=1,b=2", "a={x,y}", "a[0].n=v"].map(|text| vec![format!("--set={text}")]);
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for flags in known.into_iter().chain((0..60).map(|_| generated_flags(&mut rng))) {
        let theirs =
            real_helm(folder.path()).args(["template", "chart", "--values=v.yaml"]).args(&flags).output().unwrap();
        let mut ours = Command::new(env!("CARGO_BIN_EXE_careen"));
        ours.args(["addon", "plan", "typed", "--source=chart", "--values=v.yaml", "--full"]).args(&flags);
        let ours = ours.current_dir(folder.path()).env("KUBECONFIG", kubeconfig()).output().unwrap();
        assert_eq!(values_in(&ours), values_in(&theirs), "{flags:?}: {}", String::from_utf8_lossy(&ours.stderr));
        accepted += usize::from(values_in(&ours).is_some());
    }
    assert!(accepted > 25, "only {accepted} were valid");
}

#[test]
fn the_release_goes_on_from_where_helm_left_it() {
    let template = |name: &str| {
        let release = "{{ .Release.Revision }} {{ .Release.IsUpgrade }} {{ .Release.IsInstall }}";
        format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{key: '{release}'}}}}")
    };
    let config = std::fs::read_to_string(kubeconfig()).unwrap();
    let folder =
        folder_with(&[("config", &config), ("chart/Chart.yaml", CHART), ("chart/templates/c.yaml", &template("top"))]);
    let inner = folder.path().join("chart/charts/inner");
    std::fs::create_dir_all(inner.join("templates")).unwrap();
    std::fs::write(inner.join("Chart.yaml"), CHART.replace("name: c", "name: inner")).unwrap();
    std::fs::write(inner.join("templates/c.yaml"), template("sub")).unwrap();
    let apply = |flags: &str, expected: &str| {
        addon(folder.path(), &format!("apply moved --source chart -n moved --yes --set {flags}"), "", 0);
        let seen = kubectl("-n moved get configmap top sub -o jsonpath={.items[*].data.key}", "");
        assert_eq!(seen, format!("{expected} {expected}"));
    };
    for _ in 0..2 {
        let mut helm = real_helm(folder.path());
        let done = helm.args("upgrade --install moved chart -n moved --create-namespace".split(' ')).output().unwrap();
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    }
    apply("a=1", "3 true false");
    apply("a=1", "3 true false");
    apply("a=2", "4 true false");
    // Helm's records are still there.
    addon(folder.path(), "remove moved --yes", "", 0);
    apply("a=2", "1 false true");
    addon(folder.path(), "remove moved --yes", "", 0);
}
