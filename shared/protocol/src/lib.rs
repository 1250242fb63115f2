//! Ids, inputs, events and history: the words that Threadline's functions share.
