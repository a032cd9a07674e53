//! Keeps a program that calls AWS from flooding its account. It works with any client of the official SDK, on Tokio.
//!
//! - [`Pacer`] gives each call its turn, within [`Limits`], and slows down when AWS throttles.
//! - [`Batcher`] and [`Listing`] answer many lookups by id with few calls.
//! - [`CredentialCache`] assumes a role, or guards any other source of credentials.
//!
//! ```no_run
#![doc = include_str!("../examples/paced.rs")]
//! ```

#![warn(missing_docs)]

mod batcher;
mod buckets;
mod credentials;
mod limits;
mod listing;
mod metrics;
mod pacer;
mod refreshed;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use batcher::Batcher;
pub use credentials::CredentialCache;
pub use limits::{InvalidLimit, Limits};
pub use listing::Listing;
pub use pacer::Pacer;

/// No state here is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
