//! careen's file formats: read, default, validate, convert and expand. No network, no async.
