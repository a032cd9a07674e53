//! Which resources keep which, and which must go first.

use std::collections::HashMap;

use super::kinds::{Kind, Stack};
use super::resource::{Link, Relation};
use super::survey::Item;

/// Resources are known by their places in the survey.
pub(super) struct Graph<'a> {
    items: &'a [Item],
    by_name: HashMap<(&'static str, &'a str), Vec<usize>>,
    /// For each, those that stay if it does.
    pub(super) keeps: Vec<Vec<usize>>,
    /// For each, those that must be gone before it is deleted.
    pub(super) after: Vec<Vec<usize>>,
    pub(super) owner: Vec<Option<usize>>,
    /// For each, whether it is a DNS record all of whose values are addresses of this account.
    pub(super) has_target: Vec<bool>,
}

impl<'a> Graph<'a> {
    pub(super) fn new(items: &'a [Item]) -> Self {
        let (mut by_name, mut by_address) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (at, Item { scope, resource }) in items.iter().enumerate() {
            for name in resource.aliases.iter().chain([&resource.id]) {
                by_name.entry((scope.kind.name, name.as_str())).or_default().push(at);
            }
            resource.addresses.iter().for_each(|address| by_address.entry(address).or_default().push(at));
        }
        let (none, count) = (vec![Vec::new(); items.len()], items.len());
        let (owner, has_target) = (vec![None; count], vec![false; count]);
        let mut graph = Self { items, by_name, keeps: none.clone(), after: none, owner, has_target };
        for (at, Item { resource, .. }) in items.iter().enumerate() {
            for link in &resource.links {
                graph.targets(at, link).into_iter().for_each(|other| graph.connect(at, link.relation, other));
            }
            let targets: Vec<_> = resource.points_to.iter().flatten().map(|address| by_address.get(address)).collect();
            graph.has_target[at] = !targets.is_empty() && targets.iter().all(Option::is_some);
            targets.into_iter().flatten().flatten().for_each(|other| graph.connect(at, Relation::UsedBy, *other));
        }
        graph
    }

    /// Those that a link of the resource `from` names. An alias may be that of several.
    pub(super) fn targets(&self, from: usize, link: &Link) -> Vec<usize> {
        let named = self.by_name.get(&(link.kind, link.id.as_str())).into_iter().flatten().copied();
        named.filter(|other| *other != from && self.items[from].scope.reaches(&self.items[*other].scope)).collect()
    }

    fn connect(&mut self, this: usize, relation: Relation, other: usize) {
        use Relation::{Owns, PartOf, ReliesOn, Supports, UsedBy, Uses};
        let (kept_by, kept) = if matches!(relation, Uses | ReliesOn | Owns) { (this, other) } else { (other, this) };
        let [a, b] = [kept_by, kept].map(|at| self.items[at].scope.kind);
        debug_assert!(
            a.keeps.contains(&b.name) || a.name == Stack::NAME,
            "{} must declare that it keeps {}",
            a.name,
            b.name
        );
        self.keeps[kept_by].push(kept);
        match relation {
            ReliesOn | Supports => {}
            Uses | UsedBy => self.after[kept].push(kept_by),
            Owns | PartOf => {
                self.after[kept].push(kept_by);
                self.keeps[kept].push(kept_by);
                self.owner[kept] = Some(kept_by);
            }
        }
    }

    /// Calls `reach` with each that `start` keeps, at any remove, and what keeps it. It goes on from those that give `true`.
    pub(super) fn spread(&self, start: impl IntoIterator<Item = usize>, mut reach: impl FnMut(usize, usize) -> bool) {
        let mut queue = std::collections::VecDeque::from_iter(start);
        while let Some(kept_by) = queue.pop_front() {
            queue.extend(self.keeps[kept_by].iter().filter(|kept| reach(**kept, kept_by)));
        }
    }
}
