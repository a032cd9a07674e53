//! Units of careen's own.

use std::path::{Path, PathBuf};

use careen_core::files::{if_found, write_atomically};
use careen_core::{Context, Result};

use crate::host::run;

pub async fn ctl(arguments: &[&str]) -> Result<String> {
    run("systemctl", arguments, None).await
}

pub fn path_of(name: &str) -> PathBuf {
    Path::new("/etc/systemd/system").join(name)
}

pub async fn install(name: &str, content: &str) -> Result<()> {
    write_atomically(&path_of(name), content, 0o644)?;
    ctl(&["daemon-reload"]).await.map(drop)
}

/// Each is a name and its content. The timer runs from now on.
pub async fn install_timer(timer: (&str, &str), service: (&str, &str)) -> Result<()> {
    write_atomically(&path_of(service.0), service.1, 0o644)?;
    install(timer.0, timer.1).await?;
    enable(timer.0).await?;
    ctl(&["restart", timer.0]).await.map(drop)
}

/// For the next boot. That needs no reload, which takes a good part of a second.
pub async fn enable(name: &str) -> Result<()> {
    ctl(&["enable", "--no-reload", name]).await.map(drop)
}

pub async fn uninstall(names: &[&str]) -> Result<()> {
    for name in names.iter().filter(|name| path_of(name).exists()) {
        ctl(&["disable", "--now", name]).await?;
        if_found(fs_err::remove_file(path_of(name)))?;
        ctl(&["daemon-reload"]).await?;
    }
    Ok(())
}

/// This careen, as the start of an `ExecStart`.
pub fn own_program() -> Result<String> {
    command_word(std::env::current_exe()?.to_str().context("careen's own path is not UTF-8")?)
}

/// One word after the program.
pub fn argument(text: &str) -> Result<String> {
    command_word(&text.replace('$', "$$"))
}

/// systemd expands no variables in a program's path, and refuses these characters there however they are written.
fn command_word(path: &str) -> Result<String> {
    let is_plain = !path.contains(|it: char| it.is_control() || "\"'\\".contains(it));
    is_plain.then(|| format!("\"{}\"", path.replace('%', "%%"))).with_context(|| format!("systemd cannot run {path:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word() {
        assert_eq!(command_word("/a b/%n/careen").unwrap(), r#""/a b/%%n/careen""#);
        assert!(command_word("/a\nUser=b").is_err());
    }
}
