//! What makes a guest safe to embed: it can be stopped, it has limits, and it leaves nothing behind.

mod asynchronous;
mod children;
mod guests;
mod limits;
mod soak;
mod stopping;
