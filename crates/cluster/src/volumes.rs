//! The volumes whose data is on a node's own disk, and would go with the node.

use careen_core::{Context, Failure, Result};
use careen_kube::unless_status;
use derive_more::Display;
use itertools::Itertools;
use k8s_openapi::api::core::v1::{NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, ResourceExt};

#[derive(Clone, Debug, Display, PartialEq, Eq)]
#[display("the claim {namespace}/{claim}, on {node}")]
pub struct NodeVolume {
    pub node: String,
    volume: String,
    namespace: String,
    claim: String,
    /// No other node can serve it. Otherwise it is a host path, which any node has or makes.
    is_pinned: bool,
}

/// Those of `nodes`. Unless `may_go`, there must be none.
pub async fn check(client: &Client, nodes: &[String], may_go: bool) -> Result<Vec<NodeVolume>> {
    let (volumes, pods) = (Api::<PersistentVolume>::all(client.clone()), Api::<Pod>::all(client.clone()));
    let all = ListParams::default();
    let (volumes, pods) =
        futures::try_join!(volumes.list(&all), pods.list(&all)).context("could not list the nodes' volumes")?;
    let held = Vec::from_iter(volumes.iter().filter_map(|volume| on_one_of(nodes, volume, &pods.items)));
    if held.is_empty() || may_go {
        return Ok(held);
    }
    Err(Failure::bad_input("a node that would go holds the data of volumes")
        .because(held.iter().join("\n"))
        .hint("keep the node, or move the data first; --delete-volumes deletes these claims with their data"))
}

fn on_one_of(nodes: &[String], volume: &PersistentVolume, pods: &[Pod]) -> Option<NodeVolume> {
    let spec = volume.spec.as_ref()?;
    let (namespace, claim) = spec.claim_ref.as_ref().and_then(|it| it.namespace.clone().zip(it.name.clone()))?;
    let is_released = volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Released"));
    if is_released && spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete") {
        return None;
    }
    let terms = spec.node_affinity.as_ref().and_then(|it| it.required.as_ref()).map(|it| &it.node_selector_terms);
    let pins: Option<Vec<_>> = terms.and_then(|terms| terms.iter().map(|term| pin_of(term, nodes)).collect());
    let pin = pins.into_iter().flatten().next();
    let user = || {
        let mut own = pods.iter().filter(|pod| pod.namespace().as_ref() == Some(&namespace));
        own.find_map(|pod| {
            let spec = pod.spec.as_ref()?;
            let mut claims = spec.volumes.iter().flatten().filter_map(|it| it.persistent_volume_claim.as_ref());
            spec.node_name.as_ref().filter(|node| nodes.contains(node) && claims.any(|it| it.claim_name == claim))
        })
    };
    let node = pin.or_else(|| user().filter(|_| spec.host_path.is_some() || spec.local.is_some()))?.clone();
    Some(NodeVolume { node, volume: volume.name_any(), is_pinned: pin.is_some(), namespace, claim })
}

/// Provisioners each have a label of their own for it, whose value is the node's name.
fn pin_of<'a>(term: &'a NodeSelectorTerm, nodes: &[String]) -> Option<&'a String> {
    let rules = term.match_expressions.iter().chain(&term.match_fields).flatten().filter(|rule| rule.operator == "In");
    let mut lists = rules.filter_map(|rule| rule.values.as_ref());
    lists.find(|names| names.iter().all(|name| nodes.contains(name)))?.first()
}

/// A claim that stayed would be bound to nothing, and its pod would never start.
pub async fn delete(client: &Client, volumes: impl IntoIterator<Item = &NodeVolume>) -> Result<()> {
    for held in volumes.into_iter().filter(|held| held.is_pinned) {
        let delete = async {
            let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &held.namespace);
            // A released volume's claim may have been made again, for another volume.
            if claims.get_opt(&held.claim).await?.and_then(|claim| claim.spec?.volume_name).as_ref()
                == Some(&held.volume)
            {
                unless_status(404, claims.delete(&held.claim, &DeleteParams::default()).await)?;
            }
            let volumes = Api::<PersistentVolume>::all(client.clone());
            unless_status(404, volumes.delete(&held.volume, &DeleteParams::default()).await)
        };
        delete.await.with_context(|| format!("could not delete {held}"))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_volume_goes_with_a_node_only_if_its_data_is_there() {
        let mounts = json!({"nodeName": "a", "containers": [], "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]});
        let pods = [serde_json::from_value(json!({"metadata": {"namespace": "n"}, "spec": mounts})).unwrap()];
        let is_pinned = |mut spec: Value| {
            spec["claimRef"] = json!({"namespace": "n", "name": "c"});
            let volume = serde_json::from_value(json!({"spec": spec})).unwrap();
            on_one_of(&["a".into()], &volume, &pods).map(|held| held.is_pinned)
        };
        let within = |list: &str, key: &str, values: &[&str]| {
            let term = json!({list: [{"key": key, "operator": "In", "values": values}]});
            is_pinned(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}))
        };
        assert_eq!(within("matchExpressions", "kubernetes.io/hostname", &["a"]), Some(true));
        assert_eq!(within("matchExpressions", "openebs.io/nodename", &["a"]), Some(true));
        assert_eq!(within("matchFields", "metadata.name", &["a"]), Some(true));
        assert_eq!(within("matchExpressions", "kubernetes.io/hostname", &["a", "b"]), None);
        assert_eq!(within("matchExpressions", "topology.kubernetes.io/zone", &["eu-west-1a"]), None);
        assert_eq!(is_pinned(json!({"hostPath": {"path": "/data"}})), Some(false));
        assert_eq!(is_pinned(json!({"nfs": {"server": "s", "path": "/data"}})), None);
    }
}
