//! Reading an API server's refusals.

use std::error::Error;

use careen_core::Failure;
use http::StatusCode;

pub fn status_of(error: &kube::Error) -> Option<StatusCode> {
    if let kube::Error::Api(status) = error { StatusCode::from_u16(status.code).ok() } else { None }
}

/// Turns one HTTP status into `None`.
pub fn none_if_status<T>(code: u16, result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == code => Ok(None),
        other => other.map(Some),
    }
}

/// Takes one HTTP status as success, such as 404 for a deletion.
pub fn unless_status<T>(code: u16, result: kube::Result<T>) -> kube::Result<()> {
    none_if_status(code, result).map(drop)
}

/// The server's own words, without the dump of its answer that the library adds.
pub fn explain(error: kube::Error) -> Failure {
    match error {
        kube::Error::Api(status) => Failure::new(status.message.trim()),
        other => other.into(),
    }
}

/// Why the server's certificate was refused, if that is what happened.
pub fn certificate_fault<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::CertificateError> {
    if let Some(rustls::Error::InvalidCertificate(fault)) = error.downcast_ref() {
        return Some(fault);
    }
    // An I/O error hides what it wraps from `source`.
    match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        Some(wrapped) => certificate_fault(wrapped),
        None => certificate_fault(error.source()?),
    }
}
