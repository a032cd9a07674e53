//! Values that are typed as one word.

use careen_api::{
    KubernetesVersion,
    addon::{Addon, AddonSpec, Source},
    kubeadm::Duration,
};

use super::{fuzz, mutate};

#[test]
fn durations() {
    fuzz(
        10_000,
        |rng| mutate::text(rng, &["1h30m0s", "1.5h", ".5s", "+10ms3µs7ns", "2562047h47m16.854775807s", "0"]),
        |text| text.parse::<Duration>().inspect(|read| assert_eq!(read.to_string().parse(), Ok(*read))).is_ok(),
    );
}

#[test]
fn versions() {
    let seeds = ["v1.34.3", "1.33", "1.35.0-rc.1+a-b", "v1.35.0-rc.01", "release/stable-1.34"];
    fuzz(
        10_000,
        |rng| [(); 2].map(|()| mutate::text(rng, &seeds)),
        |texts| {
            let read: Vec<_> = texts.iter().filter_map(|text| KubernetesVersion::from_label(text).ok()).collect();
            for (one, other) in read.iter().zip(read.iter().rev()) {
                assert_eq!(one.to_string().parse().as_ref(), Ok(one));
                assert_eq!((one.cmp(other), one.cmp(other).is_eq()), (other.cmp(one).reverse(), one == other));
            }
            !read.is_empty()
        },
    );
}

#[test]
fn sources() {
    let seeds = [
        "https://a.test/x.yaml?v=1",
        "git+https://a.test/r.git//deploy?ref=v1",
        "github.com/o/r/deploy?version=v1",
        "git@a.test:o/r.git",
        "oci://a.test:5000/c:1",
        "helm+https://[::1]/r/c@^1",
        "configmap:a/b",
    ];
    fuzz(
        10_000,
        |rng| mutate::text(rng, &seeds),
        |text| {
            let Ok(source) = text.parse::<Source>() else { return false };
            source.location().unwrap();
            let climbs = source.sub_path.iter().flatten().any(|part| part == "..");
            let addon =
                Addon { name: "a".into(), spec: AddonSpec { source, ..AddonSpec::default() }, plan_only: false };
            addon.validate().inspect(|()| assert!(!climbs)).is_ok()
        },
    );
}
