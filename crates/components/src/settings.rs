//! Where components are kept and where they may come from.

use std::ffi::OsString;
use std::path::{self, PathBuf};

use careen_core::{Failure, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub cache: PathBuf,
    /// Contact no release host, no image registry and no mirror of either.
    pub offline: bool,
    /// A base URL that serves release files as `MIRROR/<upstream host>/<path>`.
    pub mirror: Option<String>,
    /// A registry that stands in for registry.k8s.io: `[scheme://]host[:port][/prefix]`.
    pub registry_mirror: Option<String>,
    /// A file made by `Cache::bundle`.
    pub bundle: Option<PathBuf>,
    /// The URL below which this careen's release has its files.
    pub release: Option<String>,
}

impl Settings {
    /// Reads `CAREEN_CACHE`, `CAREEN_OFFLINE`, `CAREEN_MIRROR`, `CAREEN_REGISTRY_MIRROR`, `CAREEN_BUNDLE` and
    /// `CAREEN_RELEASE`, which a release also has built in.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// For a service, which has no home: the cache is `/var/cache/careen` unless `CAREEN_CACHE` is set.
    pub fn of_host() -> Result<Self> {
        Self::from_variables(
            |name| if name == "XDG_CACHE_HOME" { Some("/var/cache".into()) } else { std::env::var_os(name) },
        )
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let path = |name| lookup(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let text = |name| path(name).map(|value| value.to_string_lossy().into_owned());
        // The XDG specification says to ignore a relative path.
        let user_caches = path("XDG_CACHE_HOME")
            .filter(|folder| folder.is_absolute())
            .or_else(|| path("HOME").map(|home| home.join(".cache")));
        let cache = path("CAREEN_CACHE").or(user_caches.map(|folder| folder.join("careen"))).ok_or_else(|| {
            Failure::bad_input("there is no folder for the cache, because HOME is not set")
                .hint("set CAREEN_CACHE to a folder")
        })?;
        let offline = match text("CAREEN_OFFLINE").as_deref() {
            None | Some("0" | "false") => false,
            Some("1" | "true") => true,
            Some(other) => {
                return Err(Failure::bad_input(format!("CAREEN_OFFLINE is {other:?}")).hint("set it to 1 or 0"));
            }
        };
        Ok(Self {
            cache: path::absolute(cache)?,
            offline,
            mirror: text("CAREEN_MIRROR"),
            registry_mirror: text("CAREEN_REGISTRY_MIRROR"),
            bundle: path("CAREEN_BUNDLE").map(path::absolute).transpose()?,
            release: text("CAREEN_RELEASE").or(option_env!("CAREEN_RELEASE").map(str::to_owned)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Settings> {
        Settings::from_variables(|wanted| variables.iter().find(|(name, _)| *name == wanted).map(|pair| pair.1.into()))
    }

    #[test]
    fn the_cache_folder_follows_xdg_and_is_absolute() {
        let cache = |variables| read(variables).unwrap().cache;
        assert_eq!(cache(&[("HOME", "/h"), ("CAREEN_CACHE", "")]), PathBuf::from("/h/.cache/careen"));
        assert_eq!(cache(&[("HOME", "/h"), ("XDG_CACHE_HOME", "/x")]), PathBuf::from("/x/careen"));
        assert_eq!(cache(&[("HOME", "/h"), ("XDG_CACHE_HOME", "x")]), PathBuf::from("/h/.cache/careen"));
        assert_eq!(cache(&[("CAREEN_CACHE", "c")]), std::env::current_dir().unwrap().join("c"));
        assert!(read(&[]).unwrap_err().hint.unwrap().contains("CAREEN_CACHE"));
    }

    #[test]
    fn an_unclear_offline_value_is_not_taken_for_online() {
        assert!(read(&[("HOME", "/h"), ("CAREEN_OFFLINE", "1")]).unwrap().offline);
        assert!(!read(&[("HOME", "/h"), ("CAREEN_OFFLINE", "0")]).unwrap().offline);
        assert!(read(&[("HOME", "/h"), ("CAREEN_OFFLINE", "please")]).is_err());
    }
}
