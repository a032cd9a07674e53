//! Linking a resource to others, by their kind.

use super::Kind;
use crate::resource::{Relation, Resource, Text};

macro_rules! relations {
    ($($method:ident: $relation:ident,)*) => {$(
        pub(crate) fn $method<K: Kind>(self, ids: impl IntoIterator<Item: Text>) -> Self {
            self.link(Relation::$relation, K::NAME, ids)
        }
    )*};
}

impl Resource {
    relations! {
        uses: Uses,
        used_by: UsedBy,
        relies_on: ReliesOn,
        supports: Supports,
        owns: Owns,
        part_of: PartOf,
    }

    /// For what comes and goes with its owner, and cannot be deleted alone.
    pub(crate) fn fixture_of<K: Kind>(mut self, owner: Option<impl Text>) -> Self {
        self.is_fixture |= owner.is_some();
        self.part_of::<K>(owner)
    }
}
