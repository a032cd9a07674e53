//! The order that `dependsOn` asks for.

use super::Addon;

/// Each add-on after those of the list that it depends on, and otherwise in the order given.
pub fn in_dependency_order(mut waiting: Vec<Addon>) -> Result<Vec<Addon>, String> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let is_free = |addon: &Addon| !waiting.iter().any(|other| addon.spec.depends_on.contains(&other.name));
        match waiting.iter().position(is_free) {
            Some(next) => ordered.push(waiting.remove(next)),
            None => return Err(format!("dependsOn goes in a circle: {}", circle(&waiting).join(" needs "))),
        }
    }
    Ok(ordered)
}

/// Every one of `stuck` depends on another, so following them must come round.
fn circle(stuck: &[Addon]) -> Vec<&str> {
    let next = |addon: &&Addon| stuck.iter().find(|other| addon.spec.depends_on.contains(&other.name));
    let mut path = Vec::new();
    for addon in std::iter::successors(stuck.first(), next) {
        let earlier = path.iter().position(|name| *name == addon.name);
        path.push(addon.name.as_str());
        if let Some(start) = earlier {
            return path.split_off(start);
        }
    }
    path
}
