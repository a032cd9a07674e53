//! Single programs that do not depend on a Kubernetes version.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Helm,
    Kustomize,
}

impl Program {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Helm => "helm",
            Self::Kustomize => "kustomize",
        }
    }

    pub(crate) fn version(self) -> &'static str {
        match self {
            Self::Helm => "4.2.0",
            Self::Kustomize => "5.8.1",
        }
    }

    pub(crate) fn conda_package(self) -> &'static str {
        match self {
            Self::Helm => "kubernetes-helm",
            Self::Kustomize => "kustomize",
        }
    }
}
