//! Asking the API server what a user may do, so that every authorizer counts and not only RBAC.

use std::collections::BTreeSet;

use careen_core::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, ResourceAttributes, SelfSubjectAccessReview, SelfSubjectRulesReview,
};
use serde_json::json;

use crate::Rule;
use crate::api::{Answer, Api, unless};
use crate::object::Fields;
use crate::permissions::uncovered;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const RULES_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
/// A rules review must name a namespace. None can have this name, so only what holds everywhere is listed.
const NO_NAMESPACE: &str = "_";
const MOST_LISTED: usize = 20_000;
const AT_ONCE: usize = 4;

/// Those of `rules` that `api`'s user is refused. `None` if the caller may not act as that user at all.
pub(super) async fn refused(api: &Api, rules: &BTreeSet<Rule>) -> Result<Option<BTreeSet<Rule>>> {
    let refused = async {
        let verdicts = stream::iter(unlisted(api, rules).await?)
            .map(async |rule| Answer::Ok((!is_allowed(api, &rule).await?).then_some(rule)));
        verdicts.buffer_unordered(AT_ONCE).try_filter_map(async |rule| Ok(rule)).try_collect().await
    };
    unless(403, refused.await).context("could not review access")
}

/// Leaves out the rules that the server lists as the user's, which takes one request for each namespace.
///
/// An incomplete list counts for nothing: the authorizer that could not be asked, such as a webhook, may also deny.
async fn unlisted(api: &Api, rules: &BTreeSet<Rule>) -> Answer<BTreeSet<Rule>> {
    let mut held = BTreeSet::new();
    let namespaces = rules.iter().map(|rule| rule.namespace.as_deref()).dedup_with_count();
    for namespace in Vec::from_iter(namespaces.filter_map(|(count, namespace)| (count > 1).then_some(namespace))) {
        let mut review = SelfSubjectRulesReview::default();
        review.spec.namespace = Some(namespace.unwrap_or(NO_NAMESPACE).into());
        let answer = unless(403, api.create(RULES_REVIEWS, &json!(review)).await)?.unwrap_or_default();
        let status = &answer["status"];
        if status["incomplete"] != false {
            break;
        }
        let listed = json!({"rules": ([status["resourceRules"].items(), status["nonResourceRules"].items()].concat())});
        // An account may be bound to any role, however vast.
        if Rule::count_in(&listed) <= MOST_LISTED {
            held.extend(Rule::of_role(&listed, namespace));
        }
    }
    Ok(uncovered(rules, &held))
}

async fn is_allowed(api: &Api, rule: &Rule) -> Answer<bool> {
    let Rule { namespace, group, resource, name, url, verb } = rule.clone();
    let (resource, subresource) = resource.split_once('/').unwrap_or((&resource, ""));
    let [group, resource, subresource, verb] = [&group, resource, subresource, &verb].map(|it| Some(it.to_owned()));
    let mut review = SelfSubjectAccessReview::default();
    if url.is_some() {
        review.spec.non_resource_attributes = Some(NonResourceAttributes { path: url, verb });
    } else {
        let about = ResourceAttributes { namespace, group, resource, subresource, name, verb, ..Default::default() };
        review.spec.resource_attributes = Some(about);
    }
    Ok(api.create(REVIEWS, &json!(review)).await?["status"]["allowed"] == true)
}

pub(super) async fn who_am_i(api: &Api) -> Result<String> {
    let review = api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({})).await;
    Ok(review.context("could not ask the cluster who you are")?["status"]["userInfo"]["username"]
        .as_str()
        .unwrap_or("?")
        .into())
}
