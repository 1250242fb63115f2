//! Threadline's tool interface and built-in tools.
