//! A replica stops rather than differ from its group.
