//! What a prepared module has besides its code, and how that is stored after the code.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::sys::Image;

#[derive(Clone, Default)]
pub(crate) struct Extras {
    /// By the index of the memory.
    pub(crate) images: BTreeMap<u32, Arc<Image>>,
    /// See [`Prepared::section`](crate::Prepared::section).
    pub(crate) sections: BTreeMap<Box<str>, Arc<[u8]>>,
    pub(crate) is_clamped: bool,
}

impl Extras {
    /// Each part is followed by its numbers, so that it can be read from the end.
    #[cfg(feature = "compiler")]
    pub(crate) fn append_to(&self, mut code: Vec<u8>) -> Vec<u8> {
        let mut append = |bytes: &[u8], [first, second, third]: [usize; 3]| {
            code.extend(bytes);
            code.extend([first, second, third, bytes.len()].map(usize::to_le_bytes).as_flattened());
        };
        for (name, contents) in &self.sections {
            append(&[name.as_bytes(), contents].concat(), [name.len(), 0, 0]);
        }
        for (&memory, image) in &self.images {
            append(image.bytes(), [memory as usize, image.range().start, image.memory_size()]);
        }
        append(&[], [self.is_clamped.into(), self.images.len(), self.sections.len()]);
        code
    }

    /// Returns the code that they were appended to, and the extras.
    pub(crate) fn split_off(mut bytes: &[u8]) -> Option<(&[u8], Self)> {
        let mut last = || {
            let (rest, numbers) = bytes.split_last_chunk::<32>()?;
            let [first, second, third, len] =
                std::array::from_fn(|at| usize::from_le_bytes(numbers.as_chunks().0[at]));
            let part;
            (bytes, part) = rest.split_at(rest.len().checked_sub(len)?);
            Some((part, [first, second, third]))
        };
        let (_, [is_clamped, images, sections]) = last()?;
        let images = (0..images).map(|_| {
            let (image, [memory, offset, size]) = last()?;
            Some((memory.try_into().ok()?, Image::new(offset, image.to_vec(), size).into()))
        });
        let images = images.collect::<Option<_>>()?;
        let sections = (0..sections).map(|_| {
            let (section, [name_len, ..]) = last()?;
            let (name, contents) = section.split_at_checked(name_len)?;
            Some((str::from_utf8(name).ok()?.into(), contents.into()))
        });
        let sections = sections.collect::<Option<_>>()?;
        Some((bytes, Self { images, sections, is_clamped: is_clamped == 1 }))
    }
}
