//! Kubeconfigs that hold one cluster and one user.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    /// Both are PEM.
    Inline {
        certificate: String,
        key: String,
    },
    /// The path of one file that holds the certificate and its key.
    File(String),
    Token(String),
    /// PEM, of a key whose certificate is yet to be signed.
    Key(String),
}

#[derive(Clone, PartialEq, Eq)]
pub struct Kubeconfig {
    pub cluster: String,
    pub server: String,
    /// PEM, or empty if it is not known yet.
    pub authority: String,
    pub user: String,
    pub credentials: Credentials,
}

impl Kubeconfig {
    /// The document, with its context named `user@cluster`.
    pub fn document(&self) -> Value {
        let Self { cluster, server, authority, user, credentials } = self;
        let credentials = match credentials {
            Credentials::Inline { certificate, key } => {
                let [certificate, key] = [certificate, key].map(|pem| STANDARD.encode(pem));
                json!({"client-certificate-data": certificate, "client-key-data": key})
            }
            Credentials::File(path) => json!({"client-certificate": path, "client-key": path}),
            Credentials::Token(token) => json!({"token": token}),
            Credentials::Key(key) => json!({"client-key-data": STANDARD.encode(key)}),
        };
        let context = format!("{user}@{cluster}");
        let mut document = Self::cluster_info(server, authority);
        document["clusters"][0]["name"] = json!(cluster);
        document["contexts"] = json!([{"context": {"cluster": cluster, "user": user}, "name": context}]);
        document["current-context"] = json!(context);
        document["users"] = json!([{"name": user, "user": credentials}]);
        document
    }

    /// The kubeconfig without a user that a cluster publishes for joining nodes.
    pub fn cluster_info(server: &str, authority: &str) -> Value {
        let cluster = match authority {
            "" => json!({"server": server}),
            _ => json!({"certificate-authority-data": STANDARD.encode(authority), "server": server}),
        };
        json!({
            "apiVersion": "v1",
            "clusters": [{"cluster": cluster, "name": ""}],
            "contexts": null,
            "current-context": "",
            "kind": "Config",
            "users": null,
        })
    }
}
