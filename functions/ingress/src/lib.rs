//! Threadline's ingress function: verifies a request, stores it and acknowledges.
