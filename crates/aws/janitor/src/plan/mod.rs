//! What a sweep would delete, and why the rest stays. No I/O.

use super::graph::Graph;
use super::kinds::{Kind, Stack};
use super::marks::Marks;
use super::policy::{History, Policy};
use super::resource::Relation;
use super::survey::{Item, Survey};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Delete(String),
    /// It is not due itself, and its owner's deletion is expected to take it.
    Follow(String),
    Keep(String),
}

pub(super) struct Plan {
    /// One for each item of the survey.
    pub(super) verdicts: Vec<Verdict>,
    pub(super) histories: Vec<History>,
}

pub(super) fn plan(survey: &Survey, graph: &Graph<'_>, marks: &Marks, policy: &Policy<'_>) -> Plan {
    let history = |(at, item): (usize, &Item)| History {
        first_seen: marks.first_seen(item),
        had_target: graph.has_target[at] || marks.had_target(item),
        has_user: !graph.after[at].is_empty(),
    };
    let histories: Vec<_> = survey.items.iter().enumerate().map(history).collect();
    let judge = |(at, Item { scope, resource }): (usize, &Item)| {
        let verdict = match (policy.protection(scope, resource, histories[at]), graph.owner[at]) {
            (Some(protection), _) => return Verdict::Keep(protection),
            (None, owner) => match (policy.due(scope, resource, histories[at]), owner) {
                (Ok(why), _) => Verdict::Delete(why),
                (Err(_), Some(owner)) => Verdict::Follow(format!("it goes with {}", survey.items[owner])),
                (Err(why), None) => return Verdict::Keep(why),
            },
        };
        doubt(survey, graph, at).map_or(verdict, Verdict::Keep)
    };
    let mut verdicts: Vec<_> = survey.items.iter().enumerate().map(judge).collect();
    let kept: Vec<_> = (0..verdicts.len()).filter(|at| matches!(verdicts[*at], Verdict::Keep(_))).collect();
    graph.spread(kept, |at, kept_by| {
        let is_news = !matches!(verdicts[at], Verdict::Keep(_));
        if is_news {
            verdicts[at] = Verdict::Keep(format!("it stays with {}", survey.items[kept_by]));
        }
        is_news
    });
    Plan { verdicts, histories }
}

/// Why something that the survey does not have may need the resource.
fn doubt(survey: &Survey, graph: &Graph<'_>, at: usize) -> Option<String> {
    let Item { scope, resource } = &survey.items[at];
    let gap = survey.gaps.iter().map(|(gap, _)| gap).filter(|gap| gap.reaches(scope)).find(|gap| {
        gap.kind.keeps.contains(&scope.kind.name)
            || (gap.kind.name == Stack::NAME && resource.tags.contains_key(Stack::TAG))
            || resource.links.iter().any(|link| link.relation == Relation::Owns && link.kind == gap.kind.name)
    });
    let stranger = || resource.links.iter().find(|link| link.is_claim() && graph.targets(at, link).is_empty());
    gap.map(|gap| format!("{gap} could not be listed"))
        .or_else(|| stranger().map(|link| format!("it stays with {} {}", link.kind, link.id)))
}

#[cfg(test)]
mod tests;
