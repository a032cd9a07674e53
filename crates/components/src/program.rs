//! Single programs that do not depend on a Kubernetes version.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Helm,
    Kustomize,
    /// From the release of the one that runs.
    Careen,
}

impl Program {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Helm => "helm",
            Self::Kustomize => "kustomize",
            Self::Careen => "careen",
        }
    }

    pub(crate) fn version(self) -> &'static str {
        match self {
            Self::Helm => "4.2.0",
            Self::Kustomize => "5.8.1",
            Self::Careen => env!("CARGO_PKG_VERSION"),
        }
    }

    pub(crate) fn conda_package(self) -> Option<&'static str> {
        match self {
            Self::Helm => Some("kubernetes-helm"),
            Self::Kustomize => Some("kustomize"),
            Self::Careen => None,
        }
    }
}
