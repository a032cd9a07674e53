//! Throwaway clusters for tests: test runs and warm pools, on one machine and as controllers.

mod background;
mod health;
mod logs;
mod run;
mod template;
mod ticket;
mod warm;

pub use background::watchdog;
pub use run::{RunOptions, run};
pub use template::TemplateChanges;
pub use warm::{Pool, PoolSettings, PoolStatus, refill};
