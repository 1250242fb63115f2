//! Threadline's delivery function: renders events and posts them.
