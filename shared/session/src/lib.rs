//! Threadline's session: a state machine with no I/O, clock or randomness.
