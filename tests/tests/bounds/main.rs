//! The five bounds-check strategies.

mod accesses;
mod arenas;
mod clamp;
mod differential;
mod forks;
mod guest;
