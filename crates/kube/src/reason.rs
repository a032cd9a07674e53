//! Codes for the refusals that an API server gives none of their own. Nothing else reads its messages.

use kube::core::Status;

/// A status may show several.
#[derive(Clone, Copy)]
pub enum Reason {
    /// Admission refuses with the same code as RBAC does.
    MissingRules,
    Escalation,
    /// A field that is unknown or of the wrong type is reported as the server's own fault.
    BadField,
    Admission,
    PodSecurity,
    MissingAccount,
    WebhookDown,
    Storage,
    NoServiceAddress,
    /// One of its causes is a field that cannot change.
    Immutable,
    /// All of them are.
    OnlyImmutable,
}

impl Reason {
    pub fn is_in(self, status: &Status) -> bool {
        const IMMUTABLE: [&str; 5] =
            ["immutable", "may not change", "cannot change", "updates to", "pod updates may not"];
        let causes = status.details.as_ref().map_or(&[][..], |details| &details.causes);
        let immutable = causes.iter().filter(|cause| IMMUTABLE.iter().any(|it| cause.message.contains(it))).count();
        let (code, phrases): (_, &[&str]) = match self {
            Self::MissingRules => (Some(403), &[" cannot ", "attempting to grant"]),
            Self::Escalation => (None, &["attempting to grant"]),
            Self::BadField => (Some(500), &["typed patch object", "convert new object"]),
            Self::Admission => (None, &["admission webhook", "unable to get policy"]),
            Self::PodSecurity => (None, &["violates PodSecurity"]),
            Self::MissingAccount => (Some(403), &["error looking up service account"]),
            Self::WebhookDown => (Some(500), &["failed calling webhook"]),
            Self::Storage => (None, &["etcdserver:"]),
            Self::NoServiceAddress => (Some(422), &["failed to allocate"]),
            Self::Immutable => return status.code == 422 && immutable > 0,
            Self::OnlyImmutable => return Self::Immutable.is_in(status) && immutable == causes.len(),
        };
        code.is_none_or(|code| code == status.code) && phrases.iter().any(|phrase| status.message.contains(phrase))
    }
}
