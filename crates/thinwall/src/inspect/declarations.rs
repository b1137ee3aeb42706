//! The imports and exports of a core module, with their types.

use std::collections::HashMap;
use std::fmt;

use thinwall_component::World;
use wasmparser::types::{EntityType, Types};
use wasmparser::{FuncType, Parser, ValidPayload, Validator, WasmFeatures};

use super::{Item, Provision};
use crate::component::has_default;
use crate::kernel;
use crate::rewrite::reserved::WASI_THREAD_SPAWN;
use crate::runtime::WasiModule;

pub(super) struct Declarations(Types);

impl Declarations {
    /// The module must be valid.
    pub(super) fn of(wasm: &[u8]) -> Self {
        let mut validator = Validator::new_with_features(WasmFeatures::all());
        let types = Parser::new(0).parse_all(wasm).find_map(|payload| {
            match validator.payload(&payload.ok()?).ok()? {
                ValidPayload::End(types) => Some(types),
                _ => None,
            }
        });
        Self(types.expect("the module is valid"))
    }

    fn imports(&self) -> impl Iterator<Item = ((&str, &str), EntityType)> {
        let imports = Vec::from_iter(self.0.as_ref().core_imports().into_iter().flatten());
        imports.into_iter().map(|(module, name, ty)| ((module, name), ty))
    }

    fn exports(&self) -> impl Iterator<Item = (&str, EntityType)> {
        Vec::from_iter(self.0.as_ref().core_exports().into_iter().flatten()).into_iter()
    }

    pub(super) fn import_names(&self) -> Vec<(&str, &str)> {
        self.imports().map(|(name, _)| name).collect()
    }

    pub(super) fn export_names(&self) -> impl Iterator<Item = &str> {
        self.exports().map(|(name, _)| name)
    }

    fn function(&self, ty: EntityType) -> Option<&FuncType> {
        let (EntityType::Func(id) | EntityType::FuncExact(id)) = ty else { return None };
        Some(self.0[id].unwrap_func())
    }

    pub(super) fn is_command(&self) -> bool {
        let entry = FuncType::new([], []);
        self.exports().any(|(name, ty)| name == "_start" && self.function(ty) == Some(&entry))
    }

    /// Its imports, and its exports.
    pub(super) fn items(&self) -> (Vec<Item>, Vec<Item>) {
        let imports = self.imports().map(|((from, name), ty)| Item::new(from, name, self.text(ty)));
        let exports = self.exports().map(|(name, ty)| Item::new("", name, self.text(ty)));
        (imports.collect(), exports.collect())
    }

    fn text(&self, ty: EntityType) -> impl fmt::Display {
        fmt::from_fn(move |f| match ty {
            EntityType::Func(id) | EntityType::FuncExact(id) => {
                write!(f, "{}", self.0[id].unwrap_func())
            }
            EntityType::Table(it) => write!(f, "(table {} {})", it.initial, it.element_type),
            EntityType::Memory(it) => {
                let maximum = it.maximum.map(|pages| format!(" {pages}")).unwrap_or_default();
                write!(
                    f,
                    "(memory {}{maximum}{})",
                    it.initial,
                    if it.shared { " shared" } else { "" }
                )
            }
            EntityType::Global(it) if it.mutable => write!(f, "(global (mut {}))", it.content_type),
            EntityType::Global(it) => write!(f, "(global {})", it.content_type),
            EntityType::Tag(_) => f.write_str("(tag)"),
        })
    }

    /// The imports that Thinwall does not provide, of a module that has had its passes.
    pub(super) fn lacking(&self, world: Option<&World>) -> HashMap<(&str, &str), Provision> {
        let linked = WasiModule::of(&self.import_names());
        let wasi = linked.map(|module| Self::of(module.bytes()));
        let spawn = (linked == Some(WasiModule::Threads)).then_some(WASI_THREAD_SPAWN);
        let mut offered = HashMap::<_, Vec<_>>::new();
        for (wasi, (name, ty)) in
            wasi.iter().flat_map(|it| it.exports().map(move |export| (it, export)))
        {
            let mut parts = name.split('#');
            offered.entry(parts.next().zip(parts.next())).or_default().push(wasi.function(ty));
        }
        let provision = |(module, name), ty| match offered.get(&Some((module, name))) {
            Some(types) if types.contains(&self.function(ty)) => None,
            Some(_) => Some(Provision::Mistyped),
            None if spawn == Some((module, name)) => None,
            None if kernel::internal::provides(module, name) => None,
            None if world.is_some() && has_default(module, name) => Some(Provision::Refused),
            None => Some(Provision::Missing),
        };
        self.imports().filter_map(|(name, ty)| Some((name, provision(name, ty)?))).collect()
    }
}
