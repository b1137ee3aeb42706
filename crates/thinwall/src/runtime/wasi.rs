//! Which WASI module a guest is linked to.

use thinwall_abi::component::CANON;

use crate::rewrite::reserved;
use crate::wasi;

#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum WasiModule {
    Preview1,
    /// Preview1 for a guest that starts threads.
    Threads,
    /// WASI 0.2, and the handles of any component.
    Component,
}

impl WasiModule {
    pub(crate) const ALL: [Self; 3] = [Self::Preview1, Self::Threads, Self::Component];

    /// The one for a guest with these imports after its passes, each a module and a name.
    pub(crate) fn of(imports: &[(&str, &str)]) -> Option<Self> {
        let uses = |from| imports.iter().any(|&(module, _)| module == from);
        if uses(CANON) {
            Some(Self::Component)
        } else if imports.contains(&reserved::WASI_THREAD_SPAWN)
            && imports.contains(&(reserved::MODULE, reserved::SHARED_MEMORY))
        {
            Some(Self::Threads)
        } else {
            uses(wasi::IMPORT_MODULE).then_some(Self::Preview1)
        }
    }

    pub(crate) fn bytes(self) -> &'static [u8] {
        match self {
            Self::Preview1 => wasi::MODULE_BYTES,
            Self::Threads => wasi::THREADS_MODULE_BYTES,
            Self::Component => wasi::COMPONENT_MODULE_BYTES,
        }
    }
}
