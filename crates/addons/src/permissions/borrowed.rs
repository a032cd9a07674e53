//! The rights that an add-on gets from what is in the cluster already, as far as the caller may read it.

use std::collections::{BTreeMap, BTreeSet};

use careen_runtime::Result;
use futures::future::try_join_all;
use futures::try_join;

use super::needs::bound_role;
use super::{Power, PowerKind, Rule};
use crate::api::Api;
use crate::object::{Address, Fields, Object};

#[derive(Clone, Default)]
pub(crate) struct Borrowed {
    /// What each binding to a role from outside gives, by the binding's name as a [`Power`] has it.
    pub rules: BTreeMap<String, Vec<Rule>>,
    /// Shipping an account of the same name as another's would otherwise make that one pass for its own.
    pub accounts: Vec<Power>,
}

impl Borrowed {
    pub(crate) async fn read(api: &Api, addon: &str, objects: &[Object]) -> Result<Self> {
        let shipped: BTreeSet<_> = objects.iter().map(Object::id).collect();
        let bindings = objects.iter().filter_map(|object| Some((object.id(), bound_role(object)?)));
        let roles = bindings.filter(|(_, role)| !shipped.contains(role)).map(|(binding, role)| async move {
            let role = api.get_if_allowed(&Address::of(role)).await?.unwrap_or_default();
            Result::<_>::Ok((binding.to_string(), Rule::of_role(&role, binding.namespace.as_deref())))
        });
        let accounts = objects.iter().filter(|object| object.id().group_kind() == ("", "ServiceAccount"));
        let accounts = accounts.map(|account| async move {
            let others = api.get_if_allowed(&account.address).await?.filter(|live| live.owner() != Some(addon));
            let (object, detail) = (account.id().to_string(), account.id().name.clone());
            Result::<_>::Ok(others.map(|_| Power { kind: PowerKind::ExistingAccount, object, detail }))
        });
        let (rules, accounts) = try_join!(try_join_all(roles), try_join_all(accounts))?;
        Ok(Self { rules: rules.into_iter().collect(), accounts: accounts.into_iter().flatten().collect() })
    }
}
