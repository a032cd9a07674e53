//! Why a request to the API server failed.

use careen_core::Failure;
use kube::core::Status;

use crate::with_command_hint;

pub(crate) const PERMISSIONS_HINT: &str = "`careen addon permissions` prints the roles that an add-on needs";
pub(crate) const NO_ANSWER: &str = "NoAnswer";

pub(crate) enum Refusal {
    Status(Box<Status>),
    NoAnswer(Failure),
}

impl Refusal {
    pub(crate) fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub(crate) fn status(&self) -> Option<&Status> {
        if let Self::Status(status) = self { Some(status) } else { None }
    }
}

impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status(status),
            other => Self::NoAnswer(other.into()),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoAnswer(failure) => {
                failure.hint("check that the cluster is running, and the kubeconfig's context").with_code(NO_ANSWER)
            }
            Refusal::Status(status) if Reason::MissingRules.is_in(&status) => {
                with_command_hint(Self::new(status.message), PERMISSIONS_HINT)
            }
            Refusal::Status(status) => Self::new(status.message),
        }
    }
}

/// The cases that the API server tells apart only in its message. A status may show several.
#[derive(Clone, Copy)]
pub(crate) enum Reason {
    /// Admission refuses with the same code as RBAC does.
    MissingRules,
    Escalation,
    /// A field that is unknown or of the wrong type is reported as the server's own fault.
    BadField,
    Admission,
    MissingAccount,
    WebhookDown,
    Storage,
}

impl Reason {
    pub(crate) fn is_in(self, status: &Status) -> bool {
        let (code, phrases): (_, &[&str]) = match self {
            Self::MissingRules => (Some(403), &[" cannot ", "attempting to grant"]),
            Self::Escalation => (None, &["attempting to grant"]),
            Self::BadField => (Some(500), &["typed patch object", "convert new object"]),
            Self::Admission => (None, &["admission webhook", "unable to get policy"]),
            Self::MissingAccount => (Some(403), &["error looking up service account"]),
            Self::WebhookDown => (Some(500), &["failed calling webhook"]),
            Self::Storage => (None, &["etcdserver:"]),
        };
        code.is_none_or(|code| code == status.code) && phrases.iter().any(|phrase| status.message.contains(phrase))
    }
}
