//! What `session.sh` says of a host.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use careen_core::{Context, Result};
use careen_pki::Certificate;
use itertools::Itertools;
use jiff::Timestamp;

use crate::layout::{MEMBER, STATE};
use crate::state::{Member, State, parse};

pub(crate) const PREFIX: &str = "careen: ";

#[derive(Clone, Default)]
pub(crate) struct Survey {
    pub system: String,
    pub processor: String,
    pub hostname: String,
    /// Seconds by which its clock is ahead of this machine's.
    pub clock_offset: i64,
    pub cpus: u32,
    pub memory_kib: u64,
    pub room_kib: u64,
    pub has_swap: bool,
    /// Programs.
    pub lacks: Vec<String>,
    pub addresses: Vec<IpAddr>,
    /// The one that ssh arrived at, or else that of the default route.
    pub usual_address: Option<IpAddr>,
    pub listening: Vec<u16>,
    /// Its shell prints something at each login.
    pub greeting: Option<String>,
    /// Paths that some Kubernetes has left.
    pub traces: Vec<String>,
    /// The CAs that its kubelet trusts.
    pub authorities: Vec<Certificate>,
    /// Of its API server, if it has one.
    pub api_port: Option<u16>,
    pub member: Option<Member>,
    pub state: Option<State>,
    pub installed: Installed,
}

/// What careen has put on a host.
#[derive(Clone, Default)]
pub(crate) struct Installed {
    pub build: String,
    /// The digest of its settings.
    pub applied: String,
    /// Those whose images are loaded.
    pub releases: BTreeSet<String>,
    pub current: String,
    pub state: Option<State>,
    /// `None` if it is no node. Otherwise, whether its kubelet runs.
    pub kubelet: Option<bool>,
}

/// The values of each key.
pub(crate) struct Answers(HashMap<String, Vec<String>>);

impl Answers {
    pub(crate) fn of(lines: &[String]) -> Self {
        let pair = |line: &String| {
            let (key, value) =
                line.strip_prefix(PREFIX).and_then(|it| it.split_once(' ')).unwrap_or(("greeting", line));
            (key.to_owned(), value.to_owned())
        };
        Self(lines.iter().map(pair).into_group_map())
    }

    fn all<T: FromStr, C: FromIterator<T>>(&self, key: &str) -> C {
        self.0.get(key).into_iter().flatten().filter_map(|value| value.parse().ok()).collect()
    }

    pub(crate) fn one<T: FromStr>(&self, key: &str) -> Option<T> {
        self.0.get(key)?.first()?.parse().ok()
    }

    fn text(&self, key: &str) -> Result<Option<String>> {
        self.one::<String>(key).map(|encoded| Ok(String::from_utf8(STANDARD.decode(encoded)?)?)).transpose()
    }

    pub(crate) fn survey(&self, now: Timestamp) -> Result<Survey> {
        let word = |key| self.one::<String>(key).unwrap_or_default();
        let addresses: Vec<IpAddr> = self.all("address");
        let usable = |key| self.one::<IpAddr>(key).filter(|it| addresses.contains(it) && !it.is_loopback());
        let unusable = |path: &str| format!("could not use its {path}");
        let member = self.text("member")?.as_deref().map(parse).transpose().with_context(|| unusable(MEMBER))?;
        let state = self.text("state")?.as_deref().map(parse).transpose().with_context(|| unusable(STATE))?;
        let authorities = self.text("authority").ok().flatten().unwrap_or_default();
        Ok(Survey {
            system: word("system"),
            processor: word("processor"),
            hostname: word("hostname").to_lowercase(),
            clock_offset: self.one("time").map_or(0, |time: i64| time.saturating_sub(now.as_second())),
            cpus: self.one("cpus").unwrap_or(u32::MAX),
            memory_kib: self.one("memory").unwrap_or(u64::MAX),
            room_kib: self.one("room").unwrap_or(u64::MAX),
            has_swap: word("swap") == "on",
            lacks: self.all("lacks"),
            usual_address: usable("arrival").or_else(|| usable("source")),
            listening: self.all("port"),
            greeting: self.one("greeting"),
            traces: self.all("trace"),
            authorities: Certificate::bundle_from_pem(&authorities).unwrap_or_default(),
            api_port: self.one("api-port"),
            installed: Installed {
                build: word("build"),
                applied: word("applied"),
                releases: self.all("release"),
                current: word("current"),
                state: state.clone(),
                kubelet: (!authorities.is_empty()).then(|| word("kubelet") == "active"),
            },
            addresses,
            member,
            state,
        })
    }
}

impl Survey {
    /// The name and the id of the cluster that careen has given this host to.
    pub(crate) fn owner(&self) -> Option<(&str, &str)> {
        let of_member = self.member.as_ref().map(|member| (&*member.cluster, &*member.id));
        of_member.or_else(|| self.state.as_ref().map(|state| (state.name(), &*state.id)))
    }

    pub(crate) fn is_node(&self) -> bool {
        !self.authorities.is_empty()
    }

    pub(crate) fn trusts_any_of(&self, authorities: &[Certificate]) -> bool {
        self.authorities.iter().any(|own| authorities.iter().any(|other| own.pin() == other.pin()))
    }
}
