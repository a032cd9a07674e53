//! What runs a local cluster's careen.

use careen_core::{Failure, Result};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

#[derive(Clone, Copy, Debug, Default, Display, EnumString, VariantNames, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Runner {
    /// Native where root is to be had, and otherwise the engine that answers.
    Auto,
    /// This machine itself.
    #[default]
    Native,
    Docker,
    Podman,
}

impl Runner {
    pub const NAMES: &[&str] = Self::VARIANTS;
    const VARIABLE: &str = "CAREEN_RUNNER";

    pub fn from_env() -> Result<Self> {
        let Some(name) = std::env::var_os(Self::VARIABLE).filter(|name| !name.is_empty()) else {
            return Ok(Self::Auto);
        };
        name.to_str().and_then(|name| name.parse().ok()).ok_or_else(|| {
            Failure::bad_input(format!("{} is {name:?}", Self::VARIABLE))
                .hint(format!("set it to one of {}", Self::NAMES.join(", ")))
        })
    }

    pub fn is_native(&self) -> bool {
        *self == Self::Native
    }
}
