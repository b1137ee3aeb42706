//! What makes a guest safe to embed: it can be stopped, it has limits, and it leaves nothing behind.

mod asynchronous;
mod budget;
mod children;
mod descriptors;
mod embedding;
mod engine;
mod file_size;
mod guests;
mod host_locks;
mod hosts;
mod limits;
mod loading;
mod moments;
mod outcomes;
mod soak;
mod stopping;
