//! Real SDK clients on a paused clock, with a function in place of the network.
#![allow(clippy::unwrap_used)]

mod bulk;
mod credentials;
mod pacing;
mod support;
