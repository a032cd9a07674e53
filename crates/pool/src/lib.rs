//! Throwaway clusters for tests: test runs and warm pools, on one machine and as controllers.

pub mod hosted;
