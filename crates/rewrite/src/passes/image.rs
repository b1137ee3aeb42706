//! Takes large or numerous data segments out of a module, for the host to map instead.
//!
//! Wasmtime copies a module's segments into each new memory that comes from a
//! custom creator. With them gone, the creator can hand out a memory that holds
//! them already.

use wasm_encoder::{Encode, SectionId, ValType};
use wasmparser::{BinaryReader, Data, DataKind, DataSectionReader, Operator};

use crate::error::{OrInvalid, Result};
use crate::module::Module;
use crate::reserved;

/// Less data than this is copied faster than a mapping is made.
const WORTHWHILE: usize = 64 << 10;

/// Wasmtime compiles code for each segment, so this many are worth an image at any size.
const MANY: usize = 64;

/// An image may be this large however little of it is data, as in Wasmtime.
const SPARSE: usize = 16 << 20;

/// An image starts and ends at multiples of this: a Wasm page, and so whole
/// pages of any host.
const ALIGNMENT: usize = 64 << 10;

/// What one of a module's memories holds when it is new.
#[derive(Clone, Debug)]
pub struct Image {
    /// The memory's index.
    pub memory: u32,
    /// Where the bytes start. Everything else is zero.
    pub offset: usize,
    /// The bytes.
    pub bytes: Vec<u8>,
}

/// The memory that a segment is active in.
fn memory_of(segment: &Data<'_>) -> Option<u32> {
    let DataKind::Active { memory_index, .. } = segment.kind else { return None };
    Some(memory_index)
}

/// Where an active segment goes, if that is a constant address.
fn address(segment: &Data<'_>) -> Option<usize> {
    let DataKind::Active { offset_expr, .. } = &segment.kind else { return None };
    let mut operators = offset_expr.get_operators_reader();
    match (operators.read().ok()?, operators.read().ok()?) {
        (Operator::I32Const { value }, Operator::End) => Some(value.cast_unsigned() as usize),
        _ => None,
    }
}

fn build(memory: u32, pages: u64, segments: &[Data<'_>]) -> Option<Image> {
    let active = segments.iter().filter(|segment| memory_of(segment) == Some(memory));
    let placed: Option<Vec<_>> = active.map(|it| Some((address(it)?, it.data))).collect();
    Image::new(memory, pages, &placed?)
}

impl Image {
    /// An image has at most this many bytes for each byte of data, unless it is [`SPARSE`].
    pub(crate) const MOST_SPREAD: usize = 8;

    /// Returns `None` unless the data, each piece at its address, fits in the memory's `pages`, and is
    /// large and dense enough.
    pub(crate) fn new(memory: u32, pages: u64, placed: &[(usize, &[u8])]) -> Option<Self> {
        let total: usize = placed.iter().map(|(_, data)| data.len()).sum();
        let offset = placed.iter().map(|(at, _)| *at).min()? / ALIGNMENT * ALIGNMENT;
        let end =
            placed.iter().map(|(at, data)| at + data.len()).max()?.next_multiple_of(ALIGNMENT);
        let is_many = placed.len() >= MANY;
        if total < WORTHWHILE && !is_many
            || end as u64 > pages << 16
            || end - offset > (total * Self::MOST_SPREAD).max(if is_many { SPARSE } else { 0 })
            || total == 0
        {
            return None;
        }
        let mut bytes = vec![0; end - offset];
        for &(at, data) in placed {
            bytes[at - offset..][..data.len()].copy_from_slice(data);
        }
        Some(Self { memory, offset, bytes })
    }
}

pub(crate) fn images(module: &mut Module) -> Result<Vec<Image>> {
    let contents = module.section_contents(SectionId::Data);
    let Some(contents) = contents.filter(|_| module.imported_memories == 0) else {
        return Ok(Vec::new());
    };
    let reader = DataSectionReader::new(BinaryReader::new(&contents, 0)).or_invalid()?;
    let mut segments: Vec<_> = reader.into_iter().collect::<Result<_, _>>().or_invalid()?;
    let memories = (0..).zip(&module.memories);
    let images = Vec::from_iter(memories.filter_map(|(at, it)| build(at, it.initial, &segments)));
    if images.is_empty() {
        return Ok(images);
    }

    // Once it has been applied, an active segment acts like an empty passive one. Even those cost each
    // instance time, so only as many stay as instructions can name.
    const EMPTY: [u8; 2] = [1, 0];
    let is_taken =
        |segment: &Data<'_>| images.iter().any(|it| Some(it.memory) == memory_of(segment));
    let mut others = segments.split_off(named_segments(module)?);
    others.retain(|segment| memory_of(segment).is_some() && !is_taken(segment));
    segments.extend(others);
    let mut stripped = Vec::new();
    segments.len().encode(&mut stripped);
    if module.has_section(SectionId::DataCount) {
        module.replace_section(SectionId::DataCount, &stripped)?;
    }
    for segment in &segments {
        stripped.extend(if is_taken(segment) { &EMPTY } else { &contents[segment.range.clone()] });
    }
    module.replace_section(SectionId::Data, &stripped)?;
    module.add_imports(reserved::MODULE, &[(reserved::NEEDS_IMAGE, &[], &[ValType::I32])])?;
    Ok(images)
}

/// One more than the highest index of a segment that the code names.
fn named_segments(module: &Module) -> Result<usize> {
    use Operator::*;

    let mut count = 0;
    if module.has_section(SectionId::DataCount) {
        module.scan(|_, operator| {
            if let MemoryInit { data_index: index, .. }
            | DataDrop { data_index: index }
            | ArrayNewData { array_data_index: index, .. }
            | ArrayInitData { array_data_index: index, .. } = *operator
            {
                count = count.max(index as usize + 1);
            }
        })?;
    }
    Ok(count)
}
