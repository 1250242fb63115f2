//! Runs Threadline's three functions in one process.
