//! A snapshot that shares its original's code. It has new images, and the host sets the rest.

use serde::{Deserialize, Serialize};
use thinwall_rewrite::snapshot::{self, State, Variables};
use wasmtime::error::Context;
use wasmtime::{Instance, Result, StoreContextMut};

use super::state::{Blank, InstanceState};
use crate::memory::Prepared;
use crate::rewrite::reserved;

/// It carries the changes to a subprocess. The passes drop any section of this name.
const SECTION: &str = "thinwall.changes";

/// Memories are compared in blocks of so many bytes.
const BLOCK: usize = 256;

const WASM_PAGE: usize = 64 << 10;

/// How a captured instance differs from a new one that has its images.
#[derive(Serialize, Deserialize)]
pub(crate) struct Changes {
    memories: Vec<MemoryChanges>,
    variables: Variables,
}

#[derive(Serialize, Deserialize)]
struct MemoryChanges {
    size: usize,
    /// Each with its address. They hold data that is too little for an image, and undo the module's
    /// own segments.
    patches: Vec<(usize, Vec<u8>)>,
}

impl Changes {
    pub(crate) fn of(prepared: &Prepared) -> Option<Self> {
        Some(postcard::from_bytes(prepared.section(SECTION)?).expect("`capture` has written it"))
    }

    /// Returns the module of an instance, with what gives its new instances that one's state.
    pub(crate) fn capture<T>(
        prepared: &Prepared,
        mut state: InstanceState<'_, T>,
    ) -> Result<Prepared> {
        let images = (0..).zip(state.bytes());
        let images = images.filter_map(|(index, it)| Some((snapshot::image(index, it)?, it.len())));
        let prepared = prepared.clone().with_images(images);

        let mut blank = Blank::new(&prepared)?;
        let variables = state.variables(&mut blank)?;
        let mut blank = blank.state();
        let memories = state.bytes().into_iter().zip(blank.bytes()).map(MemoryChanges::between);
        let changes = Self { memories: memories.collect(), variables };
        Ok(prepared.with_section(SECTION, &postcard::to_allocvec(&changes)?))
    }

    pub(crate) fn apply<T>(&self, store: StoreContextMut<'_, T>, instance: Instance) -> Result<()> {
        let mut state = InstanceState { store, instance };
        for (index, MemoryChanges { size, patches }) in (0..).zip(&self.memories) {
            let memory = instance.get_memory(&mut state.store, &reserved::memory(index));
            let memory = memory.context("it has no such memory")?;
            let pages = (size - memory.data_size(&state.store)) / WASM_PAGE;
            memory.grow(&mut state.store, pages as u64)?;
            patches
                .iter()
                .try_for_each(|(at, bytes)| memory.write(&mut state.store, *at, bytes))?;
        }
        state.set_variables(&self.variables)
    }

    /// Writes the snapshot as a module of its own. `wasm` is what `prepared` was compiled from.
    pub(crate) fn write(&self, prepared: &Prepared, wasm: &[u8], max_size: u64) -> Result<Vec<u8>> {
        let mut blank = Blank::new(prepared)?;
        let InstanceState { store, instance } = blank.state();
        self.apply(store, instance)?;
        let mut blank = blank.state();
        let state = State { memories: blank.bytes(), variables: &self.variables, is_paused: false };
        let origin = prepared.section(reserved::SNAPSHOT_SECTION).unwrap_or_default();
        Ok(snapshot::write(wasm, &state, origin, max_size)?)
    }
}

impl MemoryChanges {
    fn between((captured, blank): (&[u8], &[u8])) -> Self {
        let mut patches: Vec<(usize, Vec<u8>)> = Vec::new();
        let old = blank.chunks(BLOCK).chain(std::iter::repeat(&[0; BLOCK][..]));
        let blocks = (0..).step_by(BLOCK).zip(captured.chunks(BLOCK).zip(old));
        for (address, (block, _)) in blocks.filter(|(_, (new, old))| new != old) {
            match patches.last_mut() {
                Some((start, bytes)) if *start + bytes.len() == address => bytes.extend(block),
                _ => patches.push((address, block.into())),
            }
        }
        Self { size: captured.len(), patches }
    }
}
