//! Threadline's one HTTP client set-up.
