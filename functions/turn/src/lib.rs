//! Threadline's turn function: admits inputs and runs sessions.
