//! What a user has agreed to lose.

use careen_core::{Reporter, Result};

#[derive(Clone, Copy)]
pub struct Consent {
    /// Shows what would go, and fails unless the user agrees. `None` if they have said so beforehand.
    pub ask: Option<fn(&str) -> Result<()>>,
    pub deletes_volumes: bool,
    /// Machines are replaced for no other reason than that they run another build of careen.
    pub updates_careen: bool,
}

impl Consent {
    /// For a cluster that holds nothing of anyone's.
    pub const THROWAWAY: Self = Self { ask: None, deletes_volumes: true, updates_careen: false };

    pub fn obtain(&self, losses: &str, reporter: &Reporter) -> Result<()> {
        match self.ask {
            Some(ask) => return ask(losses),
            None => reporter.note(losses),
        }
        Ok(())
    }
}
