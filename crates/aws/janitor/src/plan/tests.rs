use careen_core::Failure;
use clap::{Args, Command, FromArgMatches};
use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::kinds::ALL;
use crate::options::Selection;
use crate::resource::Resource;
use crate::survey::Scope;

fn hours_ago(hours: i64) -> Timestamp {
    "2026-06-01T00:00:00Z".parse::<Timestamp>().unwrap() - SignedDuration::from_hours(hours)
}

fn scope(kind: &str) -> Scope {
    Scope { region: "here".into(), kind: ALL.iter().find(|it| it.name == kind).unwrap(), is_swept: true }
}

/// `tags` is `KEY=VALUE,...`.
fn item(kind: &str, id: &str, hours: i64, tags: &str) -> Item {
    let resource = Resource { created: Some(hours_ago(hours)), ..Resource::new(id) };
    Item { scope: scope(kind), resource: resource.tags(tags.split(',').filter_map(|tag| tag.split_once('='))) }
}

fn linked(Item { scope: own, resource }: Item, relation: Relation, kind: &str, id: &str) -> Item {
    Item { scope: own, resource: resource.link(relation, scope(kind).kind.name, [id]) }
}

/// The ids of what would go.
fn deleted(flags: &str, items: Vec<Item>, gaps: &[&str]) -> String {
    let matches =
        Selection::augment_args(Command::new("sweep")).no_binary_name(true).get_matches_from(flags.split_whitespace());
    let selection = Selection::from_arg_matches(&matches).unwrap();
    let gaps = gaps.iter().map(|kind| (scope(kind), Failure::new("denied"))).collect();
    let survey = Survey { items, gaps, ..Survey::default() };
    let policy = Policy::new(&selection, &[], &survey.items, hours_ago(0));
    let Plan { verdicts, .. } = plan(&survey, &Graph::new(&survey.items), &Marks::default(), &policy);
    let going = survey.items.iter().zip(verdicts).filter(|(_, verdict)| !matches!(verdict, Verdict::Keep(_)));
    going.map(|(item, _)| item.resource.id.as_str()).collect::<Vec<_>>().join(" ")
}

#[test]
fn tags_select_and_protect_as_in_boskos() {
    let items = || {
        let all = [
            ("a", 30, "team=x,env=ci"),
            ("b", 30, "team=y,env=ci"),
            ("c", 30, "team=x"),
            ("d", 30, "team=z,env=ci,keep="),
        ];
        let timed = [
            ("long", 30, "ttl=48h"),
            ("short", 2, "ttl=1h"),
            ("typo", 900, "ttl=2 days"),
            ("young", 2, ""),
            ("future", -30, ""),
        ];
        all.into_iter().chain(timed).map(|(id, hours, tags)| item("volume", id, hours, tags)).collect()
    };
    for (flags, expected) in [
        ("", "a b c d long typo"),
        ("--ttl-tag-key ttl", "a b c d short"),
        ("--all --ttl-tag-key ttl --exclude-tags keep,team=y", "a c long short typo young future"),
        ("--include-tags team=x,team=y,env", "a b"),
        ("--include-tags env=ci --exclude-tags keep= --exclude-tags team=x", "b"),
    ] {
        assert_eq!(deleted(flags, items(), &[]), expected, "{flags}");
    }
}

#[test]
fn a_careen_cluster_goes_only_when_its_expiry_has_passed() {
    let volume = |id, hours, tags| item("volume", id, hours, tags);
    let items = vec![
        volume("forever", 900, "careen.dev/cluster=a"),
        volume("its-claim", 900, "kubernetes.io/cluster/a=owned"),
        volume("later", 900, "careen.dev/cluster=b,careen.dev/expires-at=2026-06-02T00:00:00Z"),
        volume("not-retagged", 900, "careen.dev/cluster=b,careen.dev/expires-at=2026-05-02T00:00:00Z"),
        volume("unreadable", 900, "careen.dev/cluster=c,careen.dev/expires-at=tomorrow"),
        volume("expired", 1, "careen.dev/cluster=d,careen.dev/expires-at=2026-05-31T23:59:00Z"),
        volume("expired-claim", 1, "kubernetes.io/cluster/d=owned"),
        volume("shared", 1, "kubernetes.io/cluster/d=shared"),
    ];
    assert_eq!(deleted("", items, &[]), "expired expired-claim");
}

fn cluster(instance_hours: i64, volume_tags: &str) -> Vec<Item> {
    let instance = linked(item("instance", "instance", instance_hours, ""), Relation::Uses, "subnet", "subnet");
    vec![
        linked(item("auto-scaling-group", "group", 30, ""), Relation::Owns, "instance", "instance"),
        linked(instance, Relation::Uses, "instance-profile", "profile"),
        linked(item("volume", "root", instance_hours, volume_tags), Relation::PartOf, "instance", "instance"),
        linked(item("subnet", "subnet", 30, ""), Relation::Uses, "vpc", "vpc"),
        item("vpc", "vpc", 30, ""),
        linked(item("instance-profile", "profile", 30, ""), Relation::Uses, "role", "role"),
        item("role", "role", 30, ""),
        item("queue", "queue", 30, ""),
    ]
}

#[test]
fn a_young_part_goes_with_its_owner_and_a_protected_one_keeps_all_around_it() {
    assert_eq!(deleted("", cluster(1, ""), &[]), "group instance root subnet vpc profile role queue");
    assert_eq!(deleted("--exclude-tags keep", cluster(30, "keep=1"), &[]), "queue");
    assert_eq!(deleted("", cluster(1, "").split_off(1), &[]), "queue");
}

#[test]
fn what_an_unlisted_kind_could_need_stays() {
    assert_eq!(deleted("", cluster(30, "").split_off(2), &["instance"]), "queue");
    assert_eq!(deleted("", cluster(30, ""), &["nat-gateway"]), "group instance root profile role queue");
    let stack = linked(item("stack", "stack", 30, ""), Relation::Owns, "queue", "unseen");
    assert_eq!(deleted("", vec![stack, item("volume", "free", 30, "")], &["queue"]), "free");
    let made = item("queue", "made", 30, "aws:cloudformation:stack-id=x");
    assert_eq!(deleted("", vec![made, item("queue", "free", 30, "")], &["stack"]), "free");
    // The instance was launched after instances were listed.
    assert_eq!(deleted("", vec![linked(item("volume", "v", 30, ""), Relation::UsedBy, "instance", "new")], &[]), "");
}

#[test]
fn a_role_in_use_stays_unless_what_uses_it_goes() {
    let mut items = cluster(30, "");
    items.push(item("role", "for-pods", 30, ""));
    items
        .iter_mut()
        .for_each(|item| item.resource.last_used = Some(hours_ago(1)).filter(|_| item.scope.kind.name == "role"));
    assert!(deleted("", items, &[]).ends_with("profile role queue"));
}
