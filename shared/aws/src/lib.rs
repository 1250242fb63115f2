//! Threadline's ports (queues, timers, blobs, invokes, secrets, tables) and their AWS side.
