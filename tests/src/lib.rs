//! Threadline's end-to-end tests.
