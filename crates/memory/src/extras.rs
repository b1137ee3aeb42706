//! What a prepared module has besides its code, and how that is stored after the code.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::sys::Image;

#[derive(Default)]
pub(crate) struct Extras {
    /// By the index of the memory.
    pub(crate) images: BTreeMap<u32, Arc<Image>>,
    /// See [`Prepared::world`](crate::Prepared::world).
    pub(crate) world: Box<[u8]>,
    pub(crate) is_clamped: bool,
}

impl Extras {
    /// Each part is followed by its numbers, so that it can be read from the end.
    #[cfg(feature = "compiler")]
    pub(crate) fn append_to(&self, mut code: Vec<u8>) -> Vec<u8> {
        let mut append = |bytes: &[u8], [first, second]: [usize; 2]| {
            code.extend(bytes);
            code.extend([first, second, bytes.len()].map(usize::to_le_bytes).as_flattened());
        };
        for (&memory, image) in &self.images {
            append(image.bytes(), [memory as usize, image.range().start]);
        }
        append(&self.world, [self.is_clamped.into(), self.images.len()]);
        code
    }

    /// Returns the code that they were appended to, and the extras.
    pub(crate) fn split_off(mut bytes: &[u8]) -> Option<(&[u8], Self)> {
        let mut last = || {
            let (rest, numbers) = bytes.split_last_chunk::<24>()?;
            let [first, second, len] =
                std::array::from_fn(|at| usize::from_le_bytes(numbers.as_chunks().0[at]));
            let part;
            (bytes, part) = rest.split_at(rest.len().checked_sub(len)?);
            Some((part, [first, second]))
        };
        let (world, [is_clamped, count]) = last()?;
        let images = (0..count).map(|_| {
            let (image, [memory, offset]) = last()?;
            Some((memory.try_into().ok()?, Image::new(offset, image.to_vec()).into()))
        });
        let images = images.collect::<Option<_>>()?;
        Some((bytes, Self { images, world: world.into(), is_clamped: is_clamped == 1 }))
    }
}
