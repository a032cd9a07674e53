//! Whether a role's session names can be believed. EC2 names a session after its instance; anyone else picks a name.

use std::collections::HashMap;
use std::time::Duration;

use careen_core::{Context, Result};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use careen_aws_sdk::Aws;
use careen_aws_sdk::calls::call;

const FRESH_FOR: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Role {
    /// Differs when a role is made again under its old name.
    pub id: String,
    pub is_only_for_ec2: bool,
}

/// Only configured names are asked for, so it stays small.
#[derive(Default)]
pub(super) struct Roles(Mutex<HashMap<String, (Instant, Role)>>);

impl Roles {
    pub(super) async fn get(&self, aws: &Aws, name: &str) -> Result<Role> {
        let mut known = self.0.lock().await;
        if let Some((_, role)) = known.get(name).filter(|(read, _)| read.elapsed() < FRESH_FOR) {
            return Ok(role.clone());
        }
        let found = call!(aws.iam().get_role().role_name(name))?.role.context("IAM gave no role")?;
        let trust = percent_decode_str(found.assume_role_policy_document().unwrap_or_default()).decode_utf8()?;
        let role = Role { is_only_for_ec2: trusts_only_ec2(&serde_json::from_str(&trust)?), id: found.role_id };
        known.insert(name.to_owned(), (Instant::now(), role.clone()));
        Ok(role)
    }
}

/// A condition could narrow a statement to nobody, but none is taken on trust.
fn trusts_only_ec2(policy: &Value) -> bool {
    let is_ec2 = |service: &Value| service == "ec2.amazonaws.com" || service == "ec2.amazonaws.com.cn";
    one_or_many(&policy["Statement"]).iter().filter(|statement| statement["Effect"] != "Deny").all(|statement| {
        let principals = statement["Principal"].as_object();
        principals.is_some_and(|all| {
            all.iter().all(|(kind, names)| kind == "Service" && one_or_many(names).iter().all(is_ec2))
        })
    })
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_other_principal_makes_a_role_unsafe() {
        let allow = |principal: Value| json!({"Effect": "Allow", "Principal": principal});
        let ec2 = allow(json!({"Service": "ec2.amazonaws.com"}));
        assert!(trusts_only_ec2(&json!({"Statement": ec2})));
        assert!(trusts_only_ec2(&json!({"Statement": [ec2, {"Effect": "Deny", "Principal": "*"}]})));
        for other in [
            allow(json!("*")),
            allow(json!({"AWS": "arn:aws:iam::1:root", "Service": "ec2.amazonaws.com"})),
            allow(json!({"Service": ["ec2.amazonaws.com", "lambda.amazonaws.com"]})),
            allow(json!({"Federated": "example.com"})),
            json!({"Effect": "Allow", "NotPrincipal": {"Service": "ec2.amazonaws.com"}}),
        ] {
            assert!(!trusts_only_ec2(&json!({"Statement": [ec2, other]})), "{other}");
        }
    }
}
