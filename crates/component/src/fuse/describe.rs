//! Makes the [`World`] of a translated component.

use std::collections::{BTreeSet, HashMap};

use thinwall_abi::component::{Encoding, WASI_VERSION, WasiResource};
use wasmtime_environ::component::{
    Component, ComponentTranslation, ComponentTypesBuilder, CoreDef, Export, ExportIndex,
    GlobalInitializer, InterfaceType, LoweredIndex, OptionsIndex, RuntimeImportIndex,
    StringEncoding, Trampoline, TypeDef, TypeFuncIndex, TypeResourceTable, TypeResourceTableIndex,
};

use crate::world::{Context, Function, ROOT, Resource, Type, TypeId, World};

/// A [`World`], and how the translator's items relate to its own. A context has the number of its
/// canonical options, and a memory that of its `RuntimeMemoryIndex`.
pub(super) struct Description<'a> {
    pub(super) world: World,
    /// The number of each of the translator's resources.
    pub(super) resources: Vec<u32>,
    /// The index in `world.imports` of each lowering.
    pub(super) lowered: HashMap<LoweredIndex, usize>,
    /// The core function of each of `world.exports`, and its options.
    pub(super) lifted: Vec<(&'a CoreDef, OptionsIndex)>,
    component: &'a Component,
    types: &'a ComponentTypesBuilder,
    converted: HashMap<InterfaceType, TypeId>,
}

impl<'a> Description<'a> {
    pub(super) fn new(
        translation: &'a ComponentTranslation,
        types: &'a ComponentTypesBuilder,
    ) -> Self {
        let component = &translation.component;
        let contexts = component.options.values().map(|options| Context {
            instance: options.instance.as_u32(),
            memory: options.memory().map_or(0, |memory| memory.as_u32()),
            encoding: match options.string_encoding {
                StringEncoding::Utf8 => Encoding::Utf8,
                StringEncoding::Utf16 => Encoding::Utf16,
                StringEncoding::CompactUtf16 => Encoding::Latin1OrUtf16,
            },
        });
        let world = World { contexts: contexts.collect(), ..World::default() };
        let (resources, lowered, lifted, converted) = Default::default();
        let mut this = Self { world, resources, lowered, lifted, component, types, converted };
        this.add_resources();
        this.add_imports(translation);
        for (name, (export, _)) in component.exports.raw_iter() {
            this.add_export(ROOT, name, *export);
        }
        this
    }

    /// The component instance that has this table of handles, and the number of their type.
    pub(super) fn table(&self, table: TypeResourceTableIndex) -> Option<(u32, u32)> {
        let TypeResourceTable::Concrete { ty, instance } = self.types[table] else { return None };
        Some((instance.as_u32(), *self.resources.get(ty.as_u32() as usize)?))
    }

    /// The resources that the embedder can come to hold. It can define any import, WASI's too.
    pub(super) fn embedders_resources(&self) -> BTreeSet<u32> {
        let World { imports, exports, types, .. } = &self.world;
        let mut used = BTreeSet::from_iter(imports.iter().chain(exports).flat_map(Function::types));
        let mut resources = BTreeSet::new();
        // A type's parts come before it, so each is seen once.
        while let Some(id) = used.pop_last() {
            match &types[id as usize] {
                Type::Own(resource) | Type::Borrow(resource) => _ = resources.insert(*resource),
                ty => used.extend(ty.parts()),
            }
        }
        resources
    }

    fn add_resources(&mut self) {
        let wasi = WasiResource::NAMES.iter().map(|&(from, name)| (from.into(), name.into()));
        let imported = self.component.imported_resources.values().map(|it| self.import_name(*it));
        let mut numbers = HashMap::new();
        for (interface, name) in Vec::from_iter(wasi.chain(imported)) {
            let next = self.resource_count();
            self.resources.push(*numbers.entry((interface.clone(), name.clone())).or_insert_with(
                || {
                    self.world.resources.push(Resource { interface, name, owner: None });
                    next
                },
            ));
        }
        self.resources.drain(..WasiResource::NAMES.len());
        for instance in self.component.defined_resource_instances.values() {
            self.resources.push(self.resource_count());
            let owner = Some(instance.as_u32());
            self.world.resources.push(Resource {
                interface: ROOT.into(),
                name: String::new(),
                owner,
            });
        }
    }

    fn resource_count(&self) -> u32 {
        self.world.resources.len().try_into().expect("the census limits them")
    }

    /// The interface and the name of an import.
    fn import_name(&self, import: RuntimeImportIndex) -> (String, String) {
        let (index, path) = &self.component.imports[import];
        let outermost = &self.component.import_types[*index].0;
        // No interface lies within another, so the path has at most one name.
        match path.first() {
            None => (ROOT.into(), outermost.clone()),
            Some(name) => (track(outermost), name.clone()),
        }
    }

    fn add_imports(&mut self, translation: &ComponentTranslation) {
        let sources = self.component.initializers.iter().filter_map(|step| match step {
            GlobalInitializer::LowerImport { index, import } => Some((*index, *import)),
            _ => None,
        });
        let sources = HashMap::<_, _>::from_iter(sources);
        let mut known = HashMap::new();
        for trampoline in translation.trampolines.values() {
            let Trampoline::LowerImport { index, lower_ty, options } = trampoline else { continue };
            let name = self.import_name(sources[index]);
            let at = *known.entry(name.clone()).or_insert(self.world.imports.len());
            match self.world.imports.get_mut(at) {
                Some(again) => again.context = None,
                None => {
                    let function = self.function(name, *lower_ty, *options);
                    self.world.imports.push(function);
                }
            }
            self.lowered.insert(*index, at);
        }
    }

    fn add_export(&mut self, interface: &str, name: &str, export: ExportIndex) {
        match &self.component.export_items[export] {
            Export::LiftedFunction { ty, func, options } => {
                let function = self.function((interface.into(), name.into()), *ty, *options);
                self.world.exports.push(function);
                self.lifted.push((func, *options));
            }
            Export::Instance { exports, .. } => {
                let inner =
                    if interface == ROOT { name.into() } else { format!("{interface}#{name}") };
                exports.raw_iter().for_each(|(name, (it, _))| self.add_export(&inner, name, *it));
            }
            Export::Type(TypeDef::Resource(table)) => {
                let number = self.table(*table).map(|(_, number)| number as usize);
                let resource = number.map(|number| &mut self.world.resources[number]);
                if let Some(resource) = resource.filter(|it| it.name.is_empty()) {
                    (resource.interface, resource.name) = (interface.into(), name.into());
                }
            }
            _ => {}
        }
    }

    fn function(
        &mut self,
        (interface, name): (String, String),
        ty: TypeFuncIndex,
        options: OptionsIndex,
    ) -> Function {
        let (types, ty) = (self.types, &self.types[ty]);
        let params = ty.param_names.iter().zip(&types[ty.params].types);
        Function {
            interface,
            name,
            params: params.map(|(name, ty)| (name.clone(), self.convert(*ty))).collect(),
            result: types[ty.results].types.first().map(|ty| self.convert(*ty)),
            context: Some(options.as_u32()),
        }
    }

    fn convert(&mut self, from: InterfaceType) -> TypeId {
        use InterfaceType as From;

        if let Some(&known) = self.converted.get(&from) {
            return known;
        }
        let types = self.types;
        let resource = |table| self.table(table).expect("a function's types are concrete").1;
        let ty = match from {
            From::Bool => Type::Bool,
            From::S8 => Type::S8,
            From::U8 => Type::U8,
            From::S16 => Type::S16,
            From::U16 => Type::U16,
            From::S32 => Type::S32,
            From::U32 => Type::U32,
            From::S64 => Type::S64,
            From::U64 => Type::U64,
            From::Float32 => Type::F32,
            From::Float64 => Type::F64,
            From::Char => Type::Char,
            From::String => Type::String,
            From::Own(table) => Type::Own(resource(table)),
            From::Borrow(table) => Type::Borrow(resource(table)),
            From::List(it) => Type::List(self.convert(types[it].element)),
            From::Option(it) => Type::Option(self.convert(types[it].ty)),
            From::Enum(it) => Type::Enum(types[it].names.iter().cloned().collect()),
            From::Flags(it) => Type::Flags(types[it].names.iter().cloned().collect()),
            From::Tuple(it) => {
                Type::Tuple(types[it].types.iter().map(|ty| self.convert(*ty)).collect())
            }
            From::Record(it) => Type::Record(
                types[it].fields.iter().map(|it| (it.name.clone(), self.convert(it.ty))).collect(),
            ),
            From::Variant(it) => {
                let cases = types[it].cases.iter();
                let case = |(name, ty): (&String, &Option<_>)| {
                    (name.clone(), ty.map(|ty| self.convert(ty)))
                };
                Type::Variant(cases.map(case).collect())
            }
            From::Result(it) => {
                let [ok, error] = [types[it].ok, types[it].err].map(|it| Some(self.convert(it?)));
                Type::Result(ok, error)
            }
            From::Map(_)
            | From::FixedLengthList(_)
            | From::Future(_)
            | From::Stream(_)
            | From::ErrorContext(_) => unreachable!("the validator has refused {from:?}"),
        };
        let id = self.world.types.len().try_into().expect("the census limits them");
        self.world.types.push(ty);
        self.converted.insert(from, id);
        id
    }
}

/// At most how many bytes the full names of its imports and exports take. A long name of an
/// interface is repeated for each item of it.
pub(super) fn name_bytes(translation: &ComponentTranslation) -> u64 {
    fn longest_within(component: &Component, name: &str, export: ExportIndex) -> usize {
        let Export::Instance { exports, .. } = &component.export_items[export] else {
            return name.len();
        };
        let inner = exports.raw_iter().map(|(name, it)| longest_within(component, name, it.0));
        name.len() + inner.max().unwrap_or(0)
    }

    let component = &translation.component;
    let exports =
        component.exports.raw_iter().map(|(name, it)| longest_within(component, name, it.0));
    let imports = component.imports.values().map(|(index, path)| {
        component.import_types[*index].0.len() + path.first().map_or(0, String::len)
    });
    let uses = translation.trampolines.len() + component.imports.len();
    (exports.max().unwrap_or(0) * component.export_items.len() + imports.max().unwrap_or(0) * uses)
        as u64
}

/// The name of an interface, with any version of WASI 0.2 written as [`WASI_VERSION`].
pub(super) fn track(interface: &str) -> String {
    match interface.rsplit_once('.') {
        Some((track, patch))
            if track.starts_with("wasi:")
                && track.ends_with(WASI_VERSION)
                && patch.parse::<u32>().is_ok() =>
        {
            track.into()
        }
        _ => interface.into(),
    }
}
