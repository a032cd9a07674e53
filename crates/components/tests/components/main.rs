//! The crate as its callers see it, with small fake files, servers on loopback and stand-in package managers.

#![allow(clippy::unwrap_used)]

mod bundle;
mod cache;
mod downloads;
mod https;
mod image_archive;
mod packages;
mod programs;
mod remote;
mod support;
mod upstream;
