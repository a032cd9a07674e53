//! Kubeconfigs that a controller finds in Secrets, and that anyone may have written.

use std::time::Duration;

use careen_api::yaml;
use careen_components::remote::allowed_addresses;
use careen_core::{Context, Failure, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::FetchPolicy;
use crate::object::Fields;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// All others name a file, a program or a proxy of the operator's, or are unknown.
const CLUSTER_FIELDS: &str =
    "server certificate-authority-data tls-server-name insecure-skip-tls-verify disable-compression extensions";
const USER_FIELDS: &str = "client-certificate-data client-key-data token username password as as-groups extensions";

pub struct ForeignKubeconfig(Value);

impl ForeignKubeconfig {
    /// The current context alone, if it needs nothing of the machine that it is used on.
    pub fn parse(text: &str) -> Result<Self> {
        // A parser's message could quote a key.
        let file: Value = yaml::from_str(text).ok().context("it is not YAML")?;
        let entry = |kind: &str, name: &Value| {
            let found = file[format!("{kind}s")].items().iter().find(|entry| entry["name"] == *name);
            found.map(|entry| &entry[kind]).with_context(|| format!("it has no {kind} named {name}"))
        };
        let context = entry("context", &file["current-context"])?;
        let (cluster, user) = (entry("cluster", &context["cluster"])?, entry("user", &context["user"])?);
        for (fields, allowed) in [(cluster, CLUSTER_FIELDS), (user, USER_FIELDS)] {
            if let Some((field, _)) =
                fields.entries().find(|(field, _)| !allowed.split(' ').any(|known| known == *field))
            {
                return Err(Failure::new(format!(
                    "the field {field:?} is not allowed, because a kubeconfig here must hold all that it needs"
                )));
            }
        }
        Ok(Self(json!({
            "current-context": "target",
            "contexts": [{"name": "target", "context": {"cluster": "target", "user": "target"}}],
            "clusters": [{"name": "target", "cluster": cluster}],
            "users": [{"name": "target", "user": user}],
        })))
    }

    /// The address that was checked is the one that is dialled.
    pub async fn client(self, policy: FetchPolicy) -> Result<kube::Client> {
        let kubeconfig =
            Kubeconfig::deserialize(self.0).ok().context("the kubeconfig has a field of the wrong type")?;
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        let url = config.cluster_url.clone();
        let host =
            url.host().filter(|_| url.scheme_str() == Some("https")).context("its server is not an https:// URL")?;
        if let Some(filter) = policy.address_filter() {
            let mut address = *allowed_addresses(host, filter).await?.first().context("its server has no address")?;
            address.set_port(url.port_u16().unwrap_or(443));
            config.tls_server_name.get_or_insert_with(|| host.trim_matches(['[', ']']).to_owned());
            config.cluster_url = format!("https://{address}{}", url.path()).parse()?;
            // A gateway in front of several clusters goes by this.
            config
                .headers
                .extend(url.authority().and_then(|name| Some((http::header::HOST, name.as_str().parse().ok()?))));
        }
        config.proxy_url = None;
        config.connect_timeout = Some(CONNECT_LIMIT);
        Ok(kube::Client::try_from(config)?)
    }
}
