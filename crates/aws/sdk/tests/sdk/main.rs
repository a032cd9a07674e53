//! Real SDK clients against stand-ins for AWS on loopback.
#![allow(clippy::unwrap_used)]

mod clients;
mod load;
mod logs;
mod loopback;
mod rig;
mod services;
mod strictness;
