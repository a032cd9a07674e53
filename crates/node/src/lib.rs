//! One host: the phases behind init and join.
