//! What a module's memory starts out holding.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use thinwall_os::{check_file_size, sealed_memfd};

/// A memory's initial contents: the data segments that a pass took out of a module, as one range.
pub(crate) struct Image {
    offset: usize,
    bytes: Vec<u8>,
    memory_size: usize,
    /// A sealed memfd with the same bytes, for arenas to map. It is made when the first one does.
    file: OnceLock<File>,
    on_drop: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Image {
    pub(crate) fn new(offset: usize, bytes: Vec<u8>, memory_size: usize) -> Self {
        Self { offset, bytes, memory_size, file: OnceLock::new(), on_drop: OnceLock::new() }
    }

    /// Has the function that `make` returns called when the image is dropped. Only the first counts.
    pub(crate) fn on_drop<F>(&self, make: impl FnOnce() -> F)
    where
        F: Fn() + Send + Sync + 'static,
    {
        self.on_drop.get_or_init(|| Box::new(make()));
    }

    /// Where in the memory it lies.
    pub(crate) fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.bytes.len()
    }

    /// The size that the memory starts with, if that is more than its type says.
    pub(crate) fn memory_size(&self) -> usize {
        self.memory_size
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether it has, or can be given, a file for arenas to map.
    pub(crate) fn can_be_mapped(&self) -> bool {
        self.file.get().is_some() || check_file_size(self.bytes.len() as u64).is_ok()
    }

    pub(super) fn file(&self) -> io::Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        let file = sealed_memfd("thinwall-image", &self.bytes)?;
        Ok(self.file.get_or_init(|| file))
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        if let Some(on_drop) = self.on_drop.get() {
            on_drop();
        }
    }
}
