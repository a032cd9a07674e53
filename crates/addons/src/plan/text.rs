//! A plan for people to read.

use std::fmt;

use itertools::Itertools;

use super::{Action, AddonPlan, Change, Operation, Plan};
use crate::Statement;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.addons.iter().join("\n"))
    }
}

impl fmt::Display for AddonPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, revision, source, .. } = self;
        match self.operation {
            Operation::None => return writeln!(f, "{name} is up to date, at revision {revision}"),
            Operation::Install => writeln!(f, "Install {name} from {source}"),
            Operation::Upgrade => writeln!(f, "Upgrade {name} to revision {revision}, from {source}"),
            Operation::Rollback => writeln!(f, "Roll {name} back, as revision {revision}, to what came from {source}"),
            Operation::Resume => writeln!(f, "Finish revision {revision} of {name}, from {source}"),
            Operation::Repair => writeln!(f, "Bring revision {revision} of {name} in line with {source}"),
            Operation::Remove => writeln!(f, "Remove {name}"),
        }?;
        if let Some(pin) = self.pin.as_ref().filter(|_| self.operation != Operation::Remove) {
            writeln!(f, "  at {pin}")?;
        }
        writeln!(f)?;
        self.changes.iter().try_for_each(|change| write!(f, "{change}"))?;
        if self.unchanged > 0 {
            writeln!(f, "    {} unchanged", self.unchanged)?;
        }
        // The permissions come last, where they are still on the screen when the question is asked.
        match self.operation {
            Operation::Remove => Ok(()),
            _ if self.gained_in_words.is_empty() && self.dropped_in_words.is_empty() => {
                writeln!(f, "\nIt needs no new permissions.")
            }
            _ => {
                statements(f, "It no longer needs to", &self.dropped_in_words)?;
                statements(
                    f,
                    if self.revision == 1 { "It will be able to" } else { "It will also be able to" },
                    &self.gained_in_words,
                )
            }
        }
    }
}

fn statements(f: &mut fmt::Formatter<'_>, heading: &str, statements: &[Statement]) -> fmt::Result {
    if !statements.is_empty() {
        writeln!(f, "\n{heading}:")?;
    }
    statements.iter().try_for_each(|statement| writeln!(f, "  {statement}"))
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mark, remark) = match &self.action {
            Action::Create => ('+', None),
            Action::Update => ('~', None),
            Action::Adopt { from: None } => ('~', Some("exists, and is adopted".to_owned())),
            Action::Adopt { from: Some(owner) } => ('~', Some(format!("is taken from the add-on {owner}"))),
            Action::Recreate => ('!', Some("is deleted and created again".to_owned())),
            Action::Hook { event } => ('>', Some(format!("{event} hook"))),
            Action::Delete if self.object.precious().is_some() => {
                ('-', Some("is deleted with all that it holds".to_owned()))
            }
            Action::Delete => ('-', None),
            Action::Keep => ('=', Some("leaves the add-on, and is kept".to_owned())),
        };
        writeln!(f, "  {mark} {}{}", self.object, remark.map(|remark| format!("  ({remark})")).unwrap_or_default())?;
        self.diff.iter().flat_map(|diff| diff.lines()).try_for_each(|line| writeln!(f, "      {line}"))
    }
}
