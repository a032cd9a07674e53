//! What `careen operator manifests` prints.

use careen_api::addon::{ObjectName, resource_definitions};
use careen_api::controller::ControllerConfiguration;
use careen_api::yaml;
use careen_components::sha256;
use careen_core::{Context, Result};
use careen_kube::server_variables;
use serde_json::{Value, json};

use super::{ACCOUNT, NAMESPACE, roles};
use crate::api::Api;
use crate::object::{Address, Fields, ObjectId, RBAC};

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
    objects.extend(options.set_namespaces.iter().map(|namespace| {
        json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": "RoleBinding",
            "metadata": {"name": "careen-addon-sets", "namespace": namespace},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "careen-addon-sets"},
            "subjects": [roles::operator()],
        })
    }));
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
    let mut deployment: Value = yaml::from_str(&template)?;
    deployment["spec"]["replicas"] = options.replicas.into();
    let pod = &mut deployment["spec"]["template"];
    // So that a new configuration restarts it.
    pod["metadata"]["annotations"] = json!({"careen.dev/config": sha256(text.as_bytes())[..16]});

    let container = &mut pod["spec"]["containers"][0];
    container["image"] = options.image.as_str().into();
    container["args"] = json!([arguments, &["--config=/etc/careen/config.yaml"]].concat());
    if let Some(server) = &options.api_server {
        container["env"] = server_variables(server)?.into();
    }
    let [health, metrics] = [&config.health, &config.metrics].map(|listener| listener.socket().ok().flatten());
    let ports = [("health", health), ("metrics", metrics.filter(|_| metrics != health))].into_iter();
    container["ports"] =
        ports.filter_map(|(name, address)| Some(json!({"name": name, "containerPort": address?.port()}))).collect();
    if let Some(address) = health {
        let host = Some(address.ip()).filter(|ip| !ip.is_unspecified()).map_or("127.0.0.1".into(), |ip| ip.to_string());
        let probe = |path, period| json!({"httpGet": {"host": host, "port": "health", "path": path}, "periodSeconds": period, "timeoutSeconds": 5});
        (container["livenessProbe"], container["readinessProbe"]) = (probe("/healthz", 20), probe("/readyz", 5));
    }
    let metadata = json!({"name": name, "namespace": NAMESPACE});
    Ok([
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"config.yaml": text}}),
        deployment,
    ])
}

/// Where nodes reach the API server: the endpoint that they join by, or else the first behind its Service.
pub async fn direct_address(client: kube::Client) -> Result<String> {
    let api = Api::new(client);
    let info =
        api.get_if_allowed(&Address::of(ObjectId::new("", "ConfigMap", Some("kube-public"), "cluster-info"))).await?;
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
