//! Showing an add-on's request, and granting it with the approver's own credentials.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use careen_api::addon::{ObjectName, validate_name};
use careen_core::{Check, Context, Failure, Result, Wait};
use careen_kube::metadata;
use futures::future::try_join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::grant::Grant;
use super::reconcile::Request;
use super::resources::{ADDON, APPROVAL, Approval, account_of, generation_of, uid_of, user_of};
use super::status::{State, condition_of, is_observed, now};
use super::{review, roles};
use crate::api::Api;
use crate::catalog::RecentCatalog;
use crate::object::{Address, Fields, ObjectId, SYSTEM_NAMESPACES};
use crate::permissions::{list, namespaces, read_roles_behind};
use crate::{Risk, Rule, Statement, store};

/// What an add-on asks for. Its words come from the very data that is granted, never from text in the status.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Prompt {
    name: String,
    /// Changes whenever what is asked for does.
    pub digest: String,
    /// Another request may follow.
    pub partial: bool,
    /// What is new.
    statements: Vec<Statement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    previous_source: Option<String>,
    #[serde(flatten)]
    need: Need,
    #[serde(skip)]
    pub(super) addon: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Need {
    Request(Grant),
    /// That the operator may act as this account.
    ServiceAccount(ObjectName),
}

impl fmt::Display for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match (&self.need, &self.previous_source) {
            (Need::ServiceAccount(account), _) => {
                return writeln!(
                    f,
                    "{name} asks that the operator may act as {account}, for authors who may themselves."
                );
            }
            (Need::Request(grant), None) => writeln!(f, "{name}, from {:?}, asks to be able to:", grant.source)?,
            (Need::Request(grant), Some(previous)) if *previous == grant.source => {
                writeln!(f, "{name}, from {previous:?}, asks to be able to also:")?;
            }
            (Need::Request(grant), Some(previous)) => {
                writeln!(f, "{name} has moved from {previous:?} to {:?}, and asks to be able to:", grant.source)?;
            }
        }
        self.statements.iter().try_for_each(|statement| writeln!(f, "  {statement}"))?;
        if self.partial {
            writeln!(f, "What else it needs is known only once it has this.")?;
        }
        writeln!(f, "Request {}", self.digest)
    }
}

/// Everything is read and written as one client's user.
pub struct Approver {
    pub(super) api: Api,
    catalog: RecentCatalog,
    name: OnceCell<String>,
}

impl Approver {
    pub fn new(client: kube::Client) -> Self {
        Self { api: Api::new(client), catalog: RecentCatalog::default(), name: OnceCell::new() }
    }

    /// Waits for the operator's word on the add-on as it is now. `None` if it asks for nothing.
    pub async fn prompt(&self, name: &str, limit: Duration) -> Result<Option<Prompt>> {
        self.look_up_prompt(self.observed(name, limit, |_| None).await?).await
    }

    /// Waits until the operator has taken up the approval of `granted`, and gives any request that follows.
    pub async fn next_prompt(&self, granted: &Prompt, limit: Duration) -> Result<Option<Prompt>> {
        let still_waits = |addon: &Value| {
            let is_same = need_of(addon).is_ok_and(|need| need.is_some_and(|(digest, ..)| digest == granted.digest));
            is_same.then(|| condition_of(addon, "Ready")["message"].text().to_owned())
        };
        match self.observed(&granted.name, limit, still_waits).await {
            Err(_) if self.api.get(&ADDON.address(None, &granted.name)).await?.is_none() => Ok(None),
            addon => self.look_up_prompt(addon?).await,
        }
    }

    async fn observed(
        &self,
        name: &str,
        limit: Duration,
        obstacle: impl Fn(&Value) -> Option<String>,
    ) -> Result<Value> {
        validate_name(name).map_err(Failure::bad_input)?;
        let look = async || {
            let absent =
                || Failure::bad_input(format!("there is no Addon named {name}")).hint("see `kubectl get addons`");
            let addon = self.api.get(&ADDON.address(None, name)).await?.ok_or_else(absent)?;
            let unseen = (!is_observed(&addon)).then(|| "it has not seen the latest change".to_owned());
            Ok(unseen.or_else(|| obstacle(&addon)).map_or(Check::Ready(addon), Check::Pending))
        };
        let observed = Wait::new(format!("the operator's word on {name}"), limit).poll(look).await;
        observed.map_err(|failure| failure.hint("check that the operator runs: kubectl -n careen-system get pods"))
    }

    async fn look_up_prompt(&self, addon: Value) -> Result<Option<Prompt>> {
        let approval = self.approval_of(&addon).await?;
        self.prompt_for(addon, approval.as_ref()).await
    }

    pub(super) async fn prompt_for(&self, addon: Value, approval: Option<&Approval>) -> Result<Option<Prompt>> {
        let name = addon["metadata"]["name"].text().to_owned();
        let Some((digest, partial, need)) = need_of(&addon)? else {
            let ready = condition_of(&addon, "Ready");
            let cannot_ask = [State::Invalid, State::SourceFailed, State::WaitingForApproval];
            if cannot_ask.iter().any(|state| ready["reason"] == state.name()) {
                return Err(Failure::new(format!("{name} has no request to approve")).because(ready["message"].text()));
            }
            return Ok(None);
        };
        let (mut statements, mut previous_source) = (Vec::new(), None);
        if let Need::Request(wanted) = &need {
            let in_force = approval.map(|approval| approval.in_force.clone()).unwrap_or_default();
            let added = wanted.beyond(&in_force);
            // A new source gets all that the old one had, so all is shown.
            let new = if added.source.is_empty() && !added.is_empty() { &added } else { wanted };
            statements.extend(self.takeovers(&name, &added, in_force.source.is_empty()).await?);
            statements.extend(new.in_words(&read_roles_behind(&self.api, &new.powers).await?));
            statements.sort_by_key(|statement| statement.risk);
            previous_source = Some(in_force.source).filter(|source| !source.is_empty());
        }
        Ok(Some(Prompt { name, digest, partial, statements, previous_source, need, addon }))
    }

    pub(super) async fn approval_of(&self, addon: &Value) -> Result<Option<Approval>> {
        Ok(Approval::find(&self.api, addon["metadata"]["name"].text()).await?.filter(|approval| approval.is_for(addon)))
    }

    /// An add-on that ships an account, a Secret or a role that exists would own it, with all that it can do.
    async fn takeovers(&self, name: &str, added: &Grant, is_first: bool) -> Result<Option<Statement>> {
        let catalog = self.catalog.get(&self.api).await?;
        let address = |rule: &Rule| {
            let ((group, kind), found) =
                catalog.kinds.iter().find(|((group, _), it)| *group == rule.group && it.resource == rule.resource)?;
            let id = ObjectId::new(group, kind, rule.namespace.as_deref(), rule.name.as_deref()?);
            let is_whole = found.namespaced == id.namespace.is_some() && kind != "Namespace";
            is_whole.then_some(Address {
                id,
                version: found.versions.first()?.clone(),
                resource: rule.resource.clone(),
            })
        };
        // The record stands for its revisions.
        let revisions = store::part_addresses(name, 1);
        let shipped = added.rules.iter().filter(|rule| rule.verb == "create").filter_map(address);
        let shipped = shipped.filter(|address| !revisions.contains(address));
        let look = async |address: Address| {
            let live = self.api.get_if_allowed(&address).await?;
            let is_own =
                |live: &Value| live.owner() == Some(name) || address.id.namespace.as_deref() == Some(store::NAMESPACE);
            Result::<_>::Ok(live.filter(|live| is_first || !is_own(live)).map(|_| address.id.to_string()))
        };
        let taken: Vec<_> = try_join_all(shipped.map(look)).await?.into_iter().flatten().collect();
        let text = format!("take over objects that exist: {}", list(&taken));
        Ok((!taken.is_empty()).then_some(Statement { risk: Risk::Critical, text }))
    }

    /// Grants exactly what `prompt` shows, if the add-on still asks for that and the approver holds all of it.
    pub async fn grant(&self, prompt: &Prompt, limit: Duration) -> Result<()> {
        let Prompt { name, need, .. } = prompt;
        let addon = self.observed(name, limit, |_| None).await?;
        if need_of(&addon)?.is_none_or(|(digest, ..)| digest != prompt.digest) {
            let failure =
                Failure::new(format!("the request of {name} has changed since it was shown, so nothing was granted"));
            return Err(failure.hint("run the command again, to see the new one"));
        }
        match need {
            Need::ServiceAccount(account) => {
                let objects = roles::for_account(account);
                self.require_held(roles::needed_to_write(&objects)).await?;
                self.write(&objects).await
            }
            Need::Request(wanted) => self.approve(prompt, wanted).await,
        }
    }

    /// The approval is made first, to own the rest, and filled in last, so that it never promises what is not there.
    async fn approve(&self, Prompt { name, addon, partial, .. }: &Prompt, wanted: &Grant) -> Result<()> {
        let (user, address) = (user_of(uid_of(addon)), APPROVAL.address(None, name));
        let earlier = Approval::find(&self.api, name).await?;
        let is_first = earlier.as_ref().is_none_or(|earlier| !earlier.is_for(addon));
        let mut objects = roles::for_user(&user, &wanted.rules, is_first);
        let mut needed = roles::needed_to_write(&objects);
        needed.extend(["create", "patch"].map(|verb| Rule::on(&address, verb)));
        let mut absent = Vec::new();
        for namespace in namespaces(&wanted.rules).into_iter().filter(|name| !SYSTEM_NAMESPACES.contains(name)) {
            let (address, _) = store::namespace_object(namespace);
            if matches!(self.api.try_get(&address).await, Ok(None)) {
                needed.extend(["create", "patch"].map(|verb| Rule::on(&address, verb)));
                absent.push(namespace);
            }
        }
        self.require_held(needed).await?;

        let save =
            async |spec| self.api.overwrite(&address, &APPROVAL.object(metadata(None, name), "spec", spec)).await;
        let (owner, before) = match earlier {
            Some(old) if old.is_for(addon) => (old.object, old.in_force.rules),
            stale => {
                try_join_all(stale.iter().map(|stale| stale.revoke(&self.api))).await?;
                (save(json!({"addonUID": uid_of(addon)})).await?, BTreeSet::new())
            }
        };
        for namespace in absent {
            store::create_namespace(&self.api, namespace)
                .await
                .with_context(|| format!("could not create the namespace {namespace}"))?;
        }
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| owner[field].text().to_owned());
        let owners = json!([OwnerReference {
            api_version,
            kind,
            name: name.clone(),
            uid: uid_of(&owner).into(),
            ..Default::default()
        }]);
        objects.iter_mut().for_each(|object| object["metadata"]["ownerReferences"] = owners.clone());
        self.write(&objects).await?;
        for namespace in &namespaces(&before) - &namespaces(&wanted.rules) {
            roles::delete_in(&self.api, namespace, &user).await?;
        }
        let mut spec = json!(wanted);
        let signature = json!({
            "addonUID": uid_of(addon), "addonGeneration": generation_of(addon), "partial": partial,
            "approvedBy": self.name.get_or_try_init(|| review::who_am_i(&self.api)).await?, "approvedAt": now(),
        });
        signature.entries().for_each(|(field, value)| spec[field] = value.clone());
        save(spec).await.map(drop)
    }

    /// The API server would refuse too, but only part of the way through.
    async fn require_held(&self, rules: BTreeSet<Rule>) -> Result<()> {
        let everything = Rule { group: "*".into(), resource: "*".into(), verb: "*".into(), ..Rule::default() };
        let urls = rules.iter().filter(|rule| rule.url.is_some()).cloned();
        if review::refused(&self.api, &urls.chain([everything]).collect())
            .await?
            .is_some_and(|refused| refused.is_empty())
        {
            return Ok(());
        }
        match review::refused(&self.api, &rules).await?.context("you may not ask what you may do")? {
            lacking if lacking.is_empty() => Ok(()),
            lacking => Err(Failure::new("you cannot grant what you do not hold, so nothing was granted")
                .because(format!("you may not {}", list(lacking)))
                .hint("ask someone who holds these to approve it")),
        }
    }

    async fn write(&self, objects: &[Value]) -> Result<()> {
        for object in objects {
            self.api.overwrite(&roles::address_of(object), object).await?;
        }
        Ok(())
    }
}

/// With its digest, and whether it is partial.
fn need_of(addon: &Value) -> Result<Option<(String, bool, Need)>> {
    let status = &addon["status"];
    if let Some(account) = account_of(addon) {
        let asks = status["accountIsClosed"] == true;
        return Ok(asks.then(|| (Grant::default().digest(&account.to_string()), false, Need::ServiceAccount(account))));
    }
    let request = Option::<Request>::deserialize(&status["request"]).context("could not read the add-on's request")?;
    Ok(request
        .map(|Request { partial, grant, .. }| (grant.digest(&user_of(uid_of(addon))), partial, Need::Request(grant))))
}
