//! Gets, checks and caches the programs and images that a cluster runs.
