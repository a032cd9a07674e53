//! The rights that an add-on gets from what is in the cluster already, as far as the caller may read it.

use std::collections::{BTreeMap, BTreeSet};

use careen_core::Result;
use futures::future::try_join_all;
use futures::try_join;

use super::{Power, PowerKind, Rule, powers};
use crate::api::Api;
use crate::object::{Address, Fields, Object, ObjectId, RBAC};

#[derive(Clone, Default)]
pub(crate) struct Borrowed {
    /// What each binding to a role from outside gives, by the binding's name as a [`Power`] has it.
    pub rules: BTreeMap<String, Vec<Rule>>,
    /// Shipping an account of the same name as another's would otherwise make that one pass for its own.
    pub accounts: Vec<Power>,
}

impl Borrowed {
    pub(crate) async fn read(api: &Api, addon: &str, objects: &[Object]) -> Result<Self> {
        let powers = powers::of(objects);
        let accounts = objects.iter().filter(|object| object.id().group_kind() == ("", "ServiceAccount"));
        let accounts = accounts.map(|account| async move {
            let others = api.get_if_allowed(&account.address).await?.filter(|live| live.owner() != Some(addon));
            let (object, detail) = (account.id().to_string(), account.id().name.clone());
            Result::<_>::Ok(others.map(|_| Power { kind: PowerKind::ExistingAccount, object, detail }))
        });
        let (rules, accounts) = try_join!(read_roles_behind(api, &powers), try_join_all(accounts))?;
        Ok(Self { rules, accounts: accounts.into_iter().flatten().collect() })
    }
}

/// What each binding to a role from outside gives, by the binding's name.
pub(crate) async fn read_roles_behind(api: &Api, powers: &BTreeSet<Power>) -> Result<BTreeMap<String, Vec<Rule>>> {
    let parse = |text: &str| {
        let (kind, place) = text.split_once(' ').unwrap_or_default();
        let namespaced = place.split_once('/').filter(|_| !kind.starts_with("Cluster"));
        ObjectId::new(RBAC, kind, namespaced.map(|it| it.0), namespaced.map_or(place, |it| it.1))
    };
    let reads = powers.iter().filter(|power| power.kind == PowerKind::ForeignRole).map(|power| async move {
        let role = api.get_if_allowed(&Address::of(parse(&power.detail))).await?.unwrap_or_default();
        Result::<_>::Ok((power.object.clone(), Rule::of_role(&role, parse(&power.object).namespace.as_deref())))
    });
    Ok(try_join_all(reads).await?.into_iter().collect())
}
