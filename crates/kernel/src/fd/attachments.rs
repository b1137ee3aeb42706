//! The values that layers keep with descriptors.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use thinwall_os::lock;

use crate::fd::{Allocator, FdEntry, FdMap, File, Pinned, Reserved, Tag};

/// A value that a layer has attached to a descriptor.
pub(crate) type Attached = Arc<dyn Any + Send + Sync>;

/// A file's tag and attached values, which a duplicate inherits from its original.
#[derive(Default)]
pub(crate) struct FileMarks {
    pub(crate) tag: Tag,
    pub(crate) values: Vec<Attached>,
}

impl FileMarks {
    pub(crate) fn with(values: Vec<Attached>) -> Self {
        Self { tag: Tag::None, values }
    }
}

impl Allocator {
    pub(super) fn attach(&mut self, index: u32, file: &File, values: Vec<Attached>) {
        if !values.is_empty() {
            self.attached.entry(index).or_default().extend(values);
            file.has_attachments.store(true, Release);
        }
    }

    #[inline]
    pub(super) fn detach(&mut self, index: u32, file: &File) {
        if file.has_attachments.load(Acquire) {
            file.has_attachments.store(false, Release);
            self.attached.remove(&index);
        }
    }
}

impl FdMap {
    /// Whether any value is attached to `fd`. This takes no lock and no pin, so the answer can be
    /// out of date at once.
    #[inline]
    pub(crate) fn has_attachments(&self, fd: i32) -> bool {
        let slot = self.slot(fd).ok().and_then(|word| FdEntry::decode(word.load(Acquire)));
        let file = slot.and_then(|slot| self.files.get(slot.file as usize));
        file.is_some_and(|file| file.has_attachments.load(Acquire))
    }
}

impl Pinned<'_> {
    fn file(&self) -> &File {
        self.map.files.get_or_create(self.index as usize)
    }

    fn with_attached<R: Default>(&self, f: impl FnOnce(&[Attached]) -> R) -> R {
        if !self.file().has_attachments.load(Acquire) {
            return R::default();
        }
        lock(&self.map.allocator).attached.get(&self.index).map(|it| f(it)).unwrap_or_default()
    }

    /// Notes that another descriptor is about to get the same description.
    pub(crate) fn set_shared(&self) {
        self.file().is_sole.store(false, Release);
    }

    pub(crate) fn marks(&self) -> FileMarks {
        FileMarks { tag: self.tag(), values: self.with_attached(<[_]>::to_vec) }
    }

    pub(crate) fn attach(&self, value: Attached) {
        lock(&self.map.allocator).attach(self.index, self.file(), vec![value]);
    }

    /// The value of type `T` that was attached last.
    pub(crate) fn attached<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let last = |values: &[Attached]| values.iter().rfind(|value| (***value).is::<T>()).cloned();
        self.with_attached(last)?.downcast().ok()
    }
}

impl Reserved<'_> {
    pub(crate) fn set_marks(&mut self, FileMarks { tag, values }: FileMarks) {
        self.set_tag(tag);
        if !values.is_empty() {
            let file = self.map.files.get_or_create(self.file as usize);
            lock(&self.map.allocator).attach(self.file, file, values);
        }
    }
}
