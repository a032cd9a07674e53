//! What `careen operator manifests` prints.

use careen_api::addon::{ObjectName, resource_definitions};
use careen_api::controller::ControllerConfiguration;
use careen_api::yaml;
use careen_components::sha256;
use careen_core::{Context, Result};
use careen_kube::server_variables;
use k8s_openapi::api::core::v1::ContainerPort;
use serde_json::{Value, json};

use super::{ACCOUNT, roles};
use crate::api::Api;
use crate::object::{Address, Fields, ObjectId, take};
use crate::permissions::binding;

pub struct ManifestOptions {
    pub image: String,
    /// A URL that reaches the API server without a Service.
    pub api_server: Option<String>,
    pub config: ControllerConfiguration,
    pub replicas: u16,
    pub approver: bool,
    /// Where `AddonSet`s may read kubeconfigs.
    pub set_namespaces: Vec<String>,
    /// Those that add-ons may name.
    pub service_accounts: Vec<ObjectName>,
}

/// The policies come before the kinds that they guard.
pub fn manifests(options: &ManifestOptions) -> Result<Vec<Value>> {
    let mut objects = yaml::documents(include_str!("manifests/policies.yaml"))?;
    objects.extend(resource_definitions()?);
    objects.extend(yaml::documents(include_str!("manifests/access.yaml"))?);
    let for_sets =
        |namespace: &String| binding(Some(namespace), "ClusterRole", "careen-addon-sets", &roles::operator());
    objects.extend(options.set_namespaces.iter().map(for_sets));
    objects.extend(options.service_accounts.iter().flat_map(roles::for_account));
    objects.extend(workload(ACCOUNT, &["operator"], options.config.clone(), options)?);
    if options.approver {
        objects.extend(yaml::documents(include_str!("manifests/approver.yaml"))?);
        let mut config = options.config.clone();
        // Both are on the host's network.
        (config.health.address, config.metrics.address) = ("127.0.0.1:10292".into(), "127.0.0.1:10293".into());
        objects.extend(workload("careen-approver", &["operator", "--approver"], config, options)?);
    }
    Ok(objects)
}

/// The ConfigMap and the Deployment of one controller.
pub fn workload(
    name: &str,
    arguments: &[&str],
    config: ControllerConfiguration,
    options: &ManifestOptions,
) -> Result<[Value; 2]> {
    let text = yaml::to_string(&config.to_document())?;
    let template = include_str!("manifests/deployment.yaml").replace("NAME", name);
    let [mut config_map, mut deployment] =
        <[Value; 2]>::try_from(yaml::documents(&template)?).ok().context("the manifests are not two")?;
    deployment["spec"]["replicas"] = options.replicas.into();
    let pod = &mut deployment["spec"]["template"];
    // So that a new configuration restarts it.
    pod["metadata"]["annotations"]["careen.dev/config"] = sha256(text.as_bytes())[..16].into();

    let container = &mut pod["spec"]["containers"][0];
    container["image"] = options.image.as_str().into();
    container["args"] = json!([arguments, &["--config=/etc/careen/config.yaml"]].concat());
    if let Some(server) = &options.api_server {
        container["env"] = server_variables(server)?.into();
    }
    let [health, metrics] = [&config.health, &config.metrics].map(|listener| listener.socket().ok().flatten());
    let ports = [("health", health), ("metrics", metrics.filter(|_| metrics != health))].into_iter();
    let ports = ports.filter_map(|(name, address)| {
        Some(ContainerPort { name: Some(name.into()), container_port: address?.port().into(), ..Default::default() })
    });
    container["ports"] = json!(Vec::from_iter(ports));
    for probe in ["livenessProbe", "readinessProbe"] {
        match health.map(|address| address.ip()) {
            Some(ip) if ip.is_unspecified() => {}
            Some(ip) => container[probe]["httpGet"]["host"] = ip.to_string().into(),
            None => drop(take(container, "", probe)),
        }
    }
    config_map["data"]["config.yaml"] = text.into();
    Ok([config_map, deployment])
}

/// Where nodes reach the API server: the endpoint that they join by, or else the first behind its Service.
pub async fn direct_address(client: kube::Client) -> Result<String> {
    let api = Api::new(client);
    let info = api.get_if_allowed(&Address::core("ConfigMap", Some("kube-public"), "cluster-info")).await?;
    let kubeconfig: Value = yaml::from_str(info.unwrap_or_default()["data"]["kubeconfig"].text()).unwrap_or_default();
    if let Some(server) = kubeconfig["clusters"][0]["cluster"]["server"].as_str() {
        return Ok(server.to_owned());
    }
    let slice = Address::of(ObjectId::new("discovery.k8s.io", "EndpointSlice", Some("default"), "kubernetes"));
    let slice = api.get(&slice).await?.unwrap_or_default();
    let address =
        slice["endpoints"][0]["addresses"][0].as_str().and_then(|address| address.parse::<std::net::IpAddr>().ok());
    let port = slice["ports"][0]["port"].as_u64().and_then(|port| u16::try_from(port).ok());
    let endpoint = address.zip(port).context("the cluster publishes no address for its API server")?;
    Ok(format!("https://{}", std::net::SocketAddr::from(endpoint)))
}
