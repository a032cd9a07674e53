//! Image names, spelt as the kubelet asks containerd for them.

use careen_core::{Failure, Result};

use crate::digest;

const DEFAULT_REGISTRY: &str = "docker.io";

/// Adds the registry, namespace and tag that a short name implies: `app` is `docker.io/library/app:latest`.
pub fn qualify(reference: &str) -> Result<String> {
    let (named, digest) = reference.split_once('@').map_or((reference, None), |(named, digest)| (named, Some(digest)));
    let (name, tag) = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((named, "latest"));
    let (registry, path) = match name.split_once('/') {
        Some(("index.docker.io", path)) => (DEFAULT_REGISTRY, path),
        Some((host, path)) if host == "localhost" || host.contains(['.', ':']) => (host, path),
        _ => (DEFAULT_REGISTRY, name),
    };
    let valid = registry.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-:[]".contains(letter))
        && path.split('/').all(is_path_part)
        && is_tag(tag)
        && digest.is_none_or(|digest| digest.strip_prefix("sha256:").is_some_and(digest::is_valid));
    if !valid {
        return Err(Failure::bad_input(format!("{reference:?} is not a valid image name")));
    }
    let namespace = if registry == DEFAULT_REGISTRY && !path.contains('/') { "library/" } else { "" };
    Ok(match digest {
        Some(digest) => format!("{registry}/{namespace}{path}@{digest}"),
        None => format!("{registry}/{namespace}{path}:{tag}"),
    })
}

fn is_path_part(part: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.chars().all(|letter| letter == '-');
    part.starts_with(is_plain) && part.ends_with(is_plain) && part.split(is_plain).all(is_separator)
}

fn is_tag(tag: &str) -> bool {
    (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_are_completed() {
        let digest = digest::of_bytes(b"");
        for (short, full) in [
            ("app", "docker.io/library/app:latest"),
            ("me/app:V1", "docker.io/me/app:V1"),
            ("docker.io/app:1", "docker.io/library/app:1"),
            ("index.docker.io/me/app:1", "docker.io/me/app:1"),
            ("localhost/app", "localhost/app:latest"),
            ("host:5000/my--app", "host:5000/my--app:latest"),
            (&format!("app:1@sha256:{digest}"), &format!("docker.io/library/app@sha256:{digest}")),
        ] {
            assert_eq!(qualify(short).unwrap(), full);
        }
    }

    #[test]
    fn names_that_no_pod_could_use_are_refused() {
        for name in ["", "App", "app:", "my app:1", "a//b", "-app", "a..b", "app:-1", "app@sha256:1"] {
            assert!(qualify(name).is_err(), "{name}");
        }
    }
}
