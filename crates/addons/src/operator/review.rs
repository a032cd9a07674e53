//! Asking the API server what a user may do, so that every authorizer counts and not only RBAC.

use std::collections::BTreeSet;

use careen_core::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{NonResourceAttributes, ResourceAttributes, SelfSubjectAccessReview};
use serde_json::json;

use crate::Rule;
use crate::api::{Answer, Api, unless};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const AT_ONCE: usize = 4;

/// Those of `rules` that `api`'s user is refused. `None` if the caller may not act as that user at all.
pub(super) async fn refused(api: &Api, rules: &BTreeSet<Rule>) -> Result<Option<BTreeSet<Rule>>> {
    let verdicts =
        stream::iter(rules).map(async |rule| Answer::Ok((!is_allowed(api, rule).await?).then(|| rule.clone())));
    let refused = verdicts.buffer_unordered(AT_ONCE).try_filter_map(async |rule| Ok(rule)).try_collect().await;
    unless(403, refused).context("could not review access")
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
