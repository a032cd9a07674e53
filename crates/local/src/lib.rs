//! The provider whose machines are Linux namespaces.
