//! The controllers for test clusters, with only the rights that their manifests give them, against a real API server.
//! Other controllers and the kubelet are stand-ins.
#![expect(clippy::unwrap_used, reason = "the helpers of a test may panic as the test itself may")]

mod bad_input;
#[expect(dead_code, reason = "it also serves the add-on operator's tests")]
#[path = "../operator/harness.rs"]
mod harness;
mod killed;
#[expect(dead_code, reason = "it also serves the add-on operator's tests")]
#[path = "../operator/objects.rs"]
mod objects;
mod pools;
mod providers;
#[cfg(feature = "aws")]
#[path = "../../../aws/sdk/tests/sdk/rig.rs"]
mod rig;
#[cfg(feature = "aws")]
mod s3;
#[expect(dead_code, reason = "these tests need no port")]
#[path = "../support/servers.rs"]
mod servers;
mod site;
mod stand_ins;
#[path = "../support/mod.rs"]
mod support;
