//! Threadline's benchmarks.
