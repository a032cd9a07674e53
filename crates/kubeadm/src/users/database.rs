//! `/etc/passwd` and its three companions, as text. Lines that are not about the control plane are kept as they are.

use std::ops::RangeInclusive;
use std::path::Path;

use careen_core::files::if_found;
use careen_core::{Failure, Result};

use super::{Accounts, KEY_READERS, name};
use crate::layout::{Component, under};
use crate::ownership::Ids;

const NO_LOGIN: &str = "/bin/false";
const NO_PASSWORD: &str = "!*";

#[derive(Clone, Copy)]
pub(super) enum Table {
    Users,
    Groups,
    Passwords,
    GroupPasswords,
}

impl Table {
    pub(super) const ALL: [Self; 4] = [Self::Users, Self::Groups, Self::Passwords, Self::GroupPasswords];

    pub(super) fn path(self) -> &'static Path {
        Path::new(match self {
            Self::Users => "/etc/passwd",
            Self::Groups => "/etc/group",
            Self::Passwords => "/etc/shadow",
            Self::GroupPasswords => "/etc/gshadow",
        })
    }
}

/// Bytes, because people's names in old files are not UTF-8.
#[derive(Clone, PartialEq, Eq)]
struct Entry(Vec<u8>);

impl Entry {
    fn field(&self, index: usize) -> &str {
        let field = self.0.trim_ascii_end().split(|&byte| byte == b':').nth(index);
        field.and_then(|field| str::from_utf8(field).ok()).unwrap_or_default()
    }

    fn number(&self, index: usize) -> Option<u32> {
        self.field(index).parse().ok()
    }

    fn is(&self, line: &str) -> bool {
        self.0.trim_ascii_end() == line.as_bytes()
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Database {
    /// `None` for a file that the host does not have.
    tables: [Option<Vec<Entry>>; 4],
    user_ids: RangeInclusive<u32>,
    group_ids: RangeInclusive<u32>,
}

impl Database {
    pub(super) fn read(root: &Path) -> Result<Self> {
        let mut tables = [const { None }; 4];
        for table in Table::ALL {
            let bytes = match fs_err::read(under(root, table.path())) {
                // Only root can read the passwords, and only root can write. Anyone else is just planning.
                Err(_) if !rustix::process::geteuid().is_root() => None,
                outcome => if_found(outcome)?,
            };
            let lines =
                |bytes: Vec<u8>| bytes.split_inclusive(|&byte| byte == b'\n').map(Vec::from).map(Entry).collect();
            tables[table as usize] = bytes.map(lines);
        }
        let settings = if_found(fs_err::read(under(root, "/etc/login.defs")))?.unwrap_or_default();
        let settings = String::from_utf8_lossy(&settings);
        Ok(Self { tables, user_ids: system_range(&settings, "UID"), group_ids: system_range(&settings, "GID") })
    }

    pub(super) fn text(&self, table: Table) -> Vec<u8> {
        self.entries(table).iter().flat_map(|entry| entry.0.iter().copied()).collect()
    }

    pub(super) fn has_accounts(&self) -> bool {
        Component::ALL.into_iter().all(|component| self.find(Table::Users, name(component)).is_some())
            && groups().all(|(group, _)| self.find(Table::Groups, group).is_some())
    }

    pub(super) fn add_accounts(&mut self) -> Result<Accounts> {
        let mut accounts = Accounts::default();
        for component in Component::ALL {
            let group = self.add_group(name(component), name(component))?;
            accounts.components[component as usize] = Ids { user: self.add_user(name(component), group)?, group };
        }
        accounts.key_readers = self.add_group(KEY_READERS, &key_readers())?;
        Ok(accounts)
    }

    /// Returns the ids of the users and of the groups that went.
    pub(super) fn remove_accounts(&mut self) -> (Vec<u32>, Vec<u32>) {
        let (mut user_ids, mut group_ids) = (Vec::new(), Vec::new());
        for user in Component::ALL.map(name) {
            if let Some(entry) = self.find(Table::Users, user) {
                let ids = entry.number(2).zip(entry.number(3));
                let Some((id, _)) = ids.filter(|&(id, group)| entry.is(&user_line(user, id, group))) else { continue };
                user_ids.push(id);
            }
            self.remove(Table::Users, user);
            self.remove(Table::Passwords, user);
        }
        for (group, members) in groups() {
            if let Some(entry) = self.find(Table::Groups, group) {
                let Some(id) = entry.number(2).filter(|&id| entry.is(&group_line(group, id, &members))) else {
                    continue;
                };
                let is_member =
                    |user: &Entry| user.number(3) == Some(id) || members.split(',').any(|name| name == user.field(0));
                if self.entries(Table::Users).iter().any(is_member) {
                    continue;
                }
                group_ids.push(id);
            }
            self.remove(Table::Groups, group);
            self.remove(Table::GroupPasswords, group);
        }
        (user_ids, group_ids)
    }

    fn add_user(&mut self, user: &str, group: u32) -> Result<u32> {
        let id = match self.find(Table::Users, user) {
            Some(entry) if entry.number(3) != Some(group) => {
                return Err(unfit("user", user, "its primary group is not the one of that name"));
            }
            Some(entry) if !["/false", "/nologin"].iter().any(|end| entry.field(6).ends_with(end)) => {
                return Err(unfit("user", user, &format!("it can log in, with the shell {:?}", entry.field(6))));
            }
            Some(entry) => self.own_id(Table::Users, entry, &self.user_ids).map_err(|why| unfit("user", user, &why))?,
            None => {
                let id = free_id("user", &self.user_ids, |id| self.holders(Table::Users, 2, id) == 0)?;
                self.append(Table::Users, user_line(user, id, group));
                // A password that an earlier user of this name left must not become this one's.
                self.remove(Table::Passwords, user);
                id
            }
        };
        self.complete(Table::Passwords, user, format!("{user}:{NO_PASSWORD}:::::::"));
        Ok(id)
    }

    fn add_group(&mut self, group: &str, members: &str) -> Result<u32> {
        let id = match self.find(Table::Groups, group) {
            Some(entry) => {
                let is_stranger = |member: &&str| !member.is_empty() && !members.split(',').any(|own| own == *member);
                if let Some(stranger) = entry.field(3).split(',').find(is_stranger) {
                    return Err(unfit("group", group, &format!("{stranger} is a member, and could read its keys")));
                }
                self.own_id(Table::Groups, entry, &self.group_ids).map_err(|why| unfit("group", group, &why))?
            }
            None => {
                let is_free = |id| self.holders(Table::Groups, 2, id) + self.holders(Table::Users, 3, id) == 0;
                let id = free_id("group", &self.group_ids, is_free)?;
                self.append(Table::Groups, group_line(group, id, members));
                self.remove(Table::GroupPasswords, group);
                id
            }
        };
        self.complete(Table::GroupPasswords, group, format!("{group}:{NO_PASSWORD}::{members}"));
        Ok(id)
    }

    fn own_id(&self, table: Table, entry: &Entry, range: &RangeInclusive<u32>) -> Result<u32, String> {
        match entry.number(2).filter(|id| range.contains(id)) {
            Some(id) if self.holders(table, 2, id) == 1 => Ok(id),
            Some(id) => Err(format!("another has its id, {id}")),
            None => Err(format!("its id, {}, is outside {} to {}", entry.field(2), range.start(), range.end())),
        }
    }

    fn entries(&self, table: Table) -> &[Entry] {
        self.tables[table as usize].as_deref().unwrap_or_default()
    }

    fn find(&self, table: Table, name: &str) -> Option<&Entry> {
        self.entries(table).iter().find(|entry| entry.field(0) == name)
    }

    fn holders(&self, table: Table, field: usize, id: u32) -> usize {
        self.entries(table).iter().filter(|entry| entry.number(field) == Some(id)).count()
    }

    /// Appends `line` if the host has this file, and `name` is not in it.
    fn complete(&mut self, table: Table, name: &str, line: String) {
        if self.tables[table as usize].is_some() && self.find(table, name).is_none() {
            self.append(table, line);
        }
    }

    fn append(&mut self, table: Table, line: String) {
        let entries = self.tables[table as usize].get_or_insert_default();
        if let Some(Entry(last)) = entries.last_mut().filter(|last| !last.0.ends_with(b"\n")) {
            last.push(b'\n');
        }
        // Lines that include NIS come last.
        let place = entries.iter().position(|entry| entry.0.starts_with(b"+")).unwrap_or(entries.len());
        entries.insert(place, Entry((line + "\n").into_bytes()));
    }

    fn remove(&mut self, table: Table, name: &str) {
        if let Some(entries) = &mut self.tables[table as usize] {
            entries.retain(|entry| entry.field(0) != name);
        }
    }
}

/// Each group's name and members.
fn groups() -> impl Iterator<Item = (&'static str, String)> {
    Component::ALL.map(name).into_iter().map(|user| (user, user.to_owned())).chain([(KEY_READERS, key_readers())])
}

fn key_readers() -> String {
    [Component::ApiServer, Component::ControllerManager].map(name).join(",")
}

fn user_line(user: &str, id: u32, group: u32) -> String {
    format!("{user}:x:{id}:{group}:::{NO_LOGIN}")
}

fn group_line(group: &str, id: u32, members: &str) -> String {
    format!("{group}:x:{id}:{members}")
}

/// `kind` is `UID` or `GID`. Root's id is never in the range.
fn system_range(settings: &str, kind: &str) -> RangeInclusive<u32> {
    let limit = |end: &str, default: u32| {
        let key = format!("SYS_{kind}_{end}");
        let mut lines = settings.lines().rev().map(str::split_whitespace);
        let value = lines.find_map(|mut words| words.next().filter(|word| *word == key).and(words.next()));
        value.and_then(|value| value.parse().ok()).unwrap_or(default)
    };
    limit("MIN", 100).max(1)..=limit("MAX", 999)
}

fn free_id(kind: &str, range: &RangeInclusive<u32>, is_free: impl Fn(u32) -> bool) -> Result<u32> {
    range.clone().find(|&id| is_free(id)).ok_or_else(|| {
        Failure::new(format!("no system {kind} id from {} to {} is free", range.start(), range.end()))
            .hint("widen the SYS_ ranges in /etc/login.defs")
    })
}

fn unfit(kind: &str, name: &str, reason: &str) -> Failure {
    Failure::new(format!("the existing {kind} {name} cannot be used for the control plane"))
        .because(reason)
        .hint(format!("correct that, or delete the {kind} to have it made anew"))
}
