//! The CRDs. Their fields come from the types, and their columns and rules from `definitions.yaml`.

use serde_json::Value;

use super::{
    ClusterPoolSpec, ClusterPoolStatus, ClusterTemplateSpec, InstanceSpec, InstanceStatus, TestClusterSpec,
    TestClusterStatus,
};
use crate::{crd, yaml};

pub fn resource_definitions() -> Result<Vec<Value>, yaml::Error> {
    let mut definitions = crd::read(concat!(include_str!("../crd/parts.yaml"), include_str!("definitions.yaml")))?;
    let fields = [
        (crd::schema_of::<ClusterTemplateSpec>(), None),
        (crd::schema_of::<ClusterPoolSpec>(), Some(crd::schema_of::<ClusterPoolStatus>())),
        (crd::schema_of::<TestClusterSpec>(), Some(crd::schema_of::<TestClusterStatus>())),
        (crd::schema_of::<InstanceSpec>(), Some(crd::schema_of::<InstanceStatus>())),
    ];
    for (definition, (spec, status)) in definitions.iter_mut().zip(fields) {
        let parts = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        json_patch::merge(&mut parts["spec"], &spec);
        status.iter().for_each(|status| json_patch::merge(&mut parts["status"], status));
    }
    Ok(definitions)
}

/// It checks that whoever writes a template holds the rights that the template borrows.
pub fn admission_policy() -> Result<Vec<Value>, yaml::Error> {
    yaml::documents(include_str!("policy.yaml"))
}
