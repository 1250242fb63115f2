//! Streaming model providers for Threadline.
