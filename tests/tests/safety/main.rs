//! What makes a guest safe to embed: it can be stopped, it has limits, and it leaves nothing behind.

mod asynchronous;
mod children;
mod descriptors;
mod guests;
mod host_locks;
mod limits;
mod outcomes;
mod soak;
mod stopping;
