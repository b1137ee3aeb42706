//! Snapshots: programs that start in the state that an instance has reached.
//!
//! `run::snapshot` makes them.
//!
//! | Part | Holds | Is kept in |
//! |---|---|---|
//! | The module | Memories, globals, tables, and a command's stack | Its own data and code; see [`thinwall_rewrite::snapshot`] |
//! | [`Origin`] | Arguments, variables, names of mounts, and WASI's state | A custom section |
//! | [`Changes`] | What a reactor's snapshot sets in place of being compiled again | Memory only |

mod changes;
mod origin;
pub(crate) mod state;

use std::ffi::OsStr;

use wasmtime::{AsContextMut, Instance, Store};

pub(crate) use self::changes::Changes;
pub(crate) use self::origin::Origin;
use crate::Error;
use crate::host::StoreData;
use crate::kernel::internal::LayerInstance;
use crate::memory::Prepared;
use crate::rewrite::reserved::SNAPSHOT_SECTION;

/// What the host does to each new instance of a snapshot.
pub(crate) struct Snapshot {
    pub(crate) origin: Origin,
    pub(crate) changes: Option<Changes>,
}

impl Snapshot {
    /// Reads the sections of a module, if it is a snapshot.
    pub(crate) fn of(name: &OsStr, prepared: &Prepared) -> Result<Option<Self>, Error> {
        let Some(section) = prepared.section(SNAPSHOT_SECTION) else { return Ok(None) };
        let origin = Origin::decode(name, section)?;
        Ok(Some(Self { origin, changes: Changes::of(prepared) }))
    }

    /// Whether the module still exports an `_initialize` that has run.
    pub(crate) fn is_initialized(&self) -> bool {
        self.changes.is_some()
    }

    /// Runs none of the guest's own code.
    pub(crate) fn restore(
        &self,
        store: &mut Store<StoreData>,
        instance: Instance,
    ) -> wasmtime::Result<()> {
        self.changes.iter().try_for_each(|it| it.apply(store.as_context_mut(), instance))?;
        LayerInstance::of(&store.data().kernel).map_or(Ok(()), |layer| {
            layer.restore(store.as_context_mut(), StoreData::kernel, &self.origin.wasi)
        })
    }
}
