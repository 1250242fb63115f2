mod compaction;
mod interleavings;
mod requests;
mod tasks;
mod turns;
mod world;
