//! The one distinction that decides what happens after a failed download.

use careen_core::Failure;

pub(crate) type Outcome<T> = Result<T, UpstreamError>;

#[derive(Debug)]
pub(crate) enum UpstreamError {
    /// No usable answer. It is worth trying again, and then trying another source.
    Unreachable(Failure),
    /// An answer that is wrong, or a local fault. Another source would only hide it.
    Fatal(Failure),
}

impl UpstreamError {
    pub(super) fn failure(&self) -> &Failure {
        let (Self::Unreachable(failure) | Self::Fatal(failure)) = self;
        failure
    }

    pub(super) fn map(self, change: impl FnOnce(Failure) -> Failure) -> Self {
        match self {
            Self::Unreachable(failure) => Self::Unreachable(change(failure)),
            Self::Fatal(failure) => Self::Fatal(change(failure)),
        }
    }
}

impl From<Failure> for UpstreamError {
    fn from(failure: Failure) -> Self {
        Self::Fatal(failure)
    }
}

impl From<std::io::Error> for UpstreamError {
    fn from(error: std::io::Error) -> Self {
        Self::Fatal(error.into())
    }
}
