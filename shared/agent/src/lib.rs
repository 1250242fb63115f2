//! Loads and checks a Threadline agent folder.
