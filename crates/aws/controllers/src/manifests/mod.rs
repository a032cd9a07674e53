//! What `careen aws manifests` prints.

use std::path::PathBuf;

use careen_api::{input, yaml};
use careen_components::sha256;
use careen_core::{Context, Reporter, Result};
use careen_kube::{manifest::literal, server_variables};
use serde_json::{Value, json};

use super::cloud_config::CloudConfig;

const NAME_LABEL: &str = "app.kubernetes.io/name";
const IDENTITY: &str = "careen-node-identity";
/// The default ports are the operator's, which may be on the same host.
const ARGUMENTS: [&str; 4] =
    ["aws", "cloud-controller", "--health-address=127.0.0.1:10296", "--metrics-address=127.0.0.1:10297"];

pub struct CloudManifests {
    pub image: String,
    /// `HOST:PORT` or a URL.
    pub api_server: String,
    pub cloud_config: Option<PathBuf>,
    pub node_identity: bool,
    /// More for the controller.
    pub flags: Vec<String>,
}

pub fn cloud_manifests(options: &CloudManifests, reporter: &Reporter) -> Result<Vec<Value>> {
    let mut objects = yaml::documents(include_str!("controller.yaml"))?;
    let mut controller = objects.pop().context("the manifests are empty")?;
    let container = &mut controller["spec"]["template"]["spec"]["containers"][0];
    container["image"] = options.image.as_str().into();
    let own = container["env"].as_array().cloned().unwrap_or_default();
    container["env"] = [server_variables(&options.api_server)?, own].concat().into();
    if options.node_identity {
        objects.extend(yaml::documents(include_str!("identity.yaml"))?);
        objects.push(for_identity(controller.clone()));
    }

    let given = options.flags.iter().map(|flag| literal(flag));
    let mut arguments: Vec<String> = ARGUMENTS.map(Into::into).into();
    let pod = &mut controller["spec"]["template"];
    if let Some(path) = &options.cloud_config {
        CloudConfig::read(path, reporter)?;
        let text = input::decode("it", fs_err::read(path)?)?;
        let mut config: Value = yaml::from_str(include_str!("config.yaml"))?;
        pod["metadata"]["annotations"]["careen.dev/config"] = sha256(text.as_bytes())[..16].into();
        pod["spec"]["volumes"] = config["volumes"].take();
        pod["spec"]["containers"][0]["volumeMounts"] = config["volumeMounts"].take();
        arguments.push("--cloud-config=/etc/careen/cloud.conf".into());
        config["configMap"]["data"]["cloud.conf"] = text.into();
        objects.push(config["configMap"].take());
    }
    pod["spec"]["containers"][0]["args"] = arguments.into_iter().chain(given).collect();
    objects.push(controller);
    Ok(objects)
}

/// The same pod, on every node.
fn for_identity(mut set: Value) -> Value {
    set["metadata"]["name"] = IDENTITY.into();
    set["spec"]["selector"]["matchLabels"][NAME_LABEL] = IDENTITY.into();
    let pod = &mut set["spec"]["template"];
    pod["metadata"]["labels"][NAME_LABEL] = IDENTITY.into();
    pod["spec"]["serviceAccountName"] = IDENTITY.into();
    pod["spec"]["nodeSelector"] = json!({"kubernetes.io/os": "linux"});
    pod["spec"]["containers"][0]["args"] = json!(["aws", "node-identity"]);
    set
}
