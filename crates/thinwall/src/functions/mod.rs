//! A fresh sandbox for each request.
//!
//! A [`Function`] takes named [`Set`]s of [`Item`]s and returns others. Each call has a new
//! instance, which nothing of an earlier call reaches.
//!
//! ```no_run
//! use std::time::Duration;
//! use thinwall::Runtime;
//! use thinwall::functions::{Item, Set};
//!
//! let program = Runtime::new()?.load("resize.wasm")?;
//! let resize = program.command().timeout(Duration::from_secs(1)).function(["thumbnails"])?;
//!
//! let photos = Set::new("photos", [Item::new("cat.png", std::fs::read("cat.png")?)]);
//! for thumbnail in resize.invoke(&[photos])?[0].items() {
//!     println!("{:?} has {} bytes", thumbnail.name(), thumbnail.data().len());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! With the feature `tokio`, a `Dispatcher` serves many functions, and graphs of them.

#[cfg(feature = "tokio")]
mod composition;
#[cfg(feature = "tokio")]
mod dispatcher;
mod files;
mod function;

#[cfg(feature = "tokio")]
pub use composition::Composition;
#[cfg(feature = "tokio")]
pub use composition::Input;
#[cfg(feature = "tokio")]
pub use dispatcher::Dispatcher;
#[cfg(feature = "tokio")]
pub use dispatcher::DispatcherBuilder;
pub use function::Function;

pub use crate::sets::{Item, Set};
