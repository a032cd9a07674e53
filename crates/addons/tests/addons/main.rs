//! Add-ons against a real etcd and API server. They need what `scripts/test` installs.
#![expect(clippy::unwrap_used, reason = "the helpers of a test may panic as the test itself may")]

mod bad_input;
mod helm;
mod interruptions;
mod lifecycle;
mod permissions;
mod published;
mod sources;
mod support;
