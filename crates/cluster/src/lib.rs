//! Many hosts: the provider trait and a cluster's life on top of it.
