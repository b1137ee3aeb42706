//! Carries out the steps that instantiate a component, and exports what it exports.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use wasm_encoder::ValType::I32;
use wasm_encoder::{ExportKind, ValType};
use wasmtime_environ::component::{
    CanonicalOptionsDataModel, ComponentTranslation, ComponentTypesBuilder, CoreDef, CoreExport,
    ExportItem, GlobalInitializer, InstantiateModule, LoweredIndex, StaticModuleIndex, Trampoline,
    TrampolineIndex, TypeResourceTableIndex,
};
use wasmtime_environ::{EntityIndex, ModuleInternedTypeIndex, WasmValType};

use super::Error;
use super::describe::{Description, track};
use super::glue::Glue;
use super::instance::Instance;
use super::output::Output;
use crate::exports;
use crate::names::RESOURCE_DROP;
use crate::world::{Type, World};

const RUN: (&str, &str) = ("wasi:cli/run@0.2", "run");
const EXIT: (&str, &str) = ("wasi:cli/exit@0.2", "exit");

/// The module that passes strings from one memory to another.
static TRANSCODERS: LazyLock<Vec<u8>> =
    LazyLock::new(|| wat::parse_str(include_str!("transcode.wat")).expect("it is valid"));

/// Indices are those of the output, unless their type is the translator's.
struct Linker<'a> {
    translation: &'a ComponentTranslation,
    types: &'a ComponentTypesBuilder,
    description: &'a Description<'a>,
    out: Output,
    glue: Glue,
    /// The imported function that each lowering calls.
    imports: HashMap<LoweredIndex, u32>,
    /// By the number of the resource.
    destructors: HashMap<u32, u32>,
    /// These four are in the order in which the translator numbers them.
    instances: Vec<Instance<'a>>,
    memories: Vec<u32>,
    reallocs: Vec<u32>,
    post_returns: Vec<u32>,
    trampolines: HashMap<TrampolineIndex, u32>,
    /// By the memories that they read and write.
    transcoders: HashMap<[u32; 2], Instance<'static>>,
}

pub(super) fn link<'a>(
    translation: &ComponentTranslation,
    types: &ComponentTypesBuilder,
    module: &dyn Fn(StaticModuleIndex) -> &'a [u8],
) -> Result<Vec<u8>, Error> {
    let description = Description::new(translation, types);
    let held = description.embedders_resources();
    let run = find_run(&description.world);

    let mut out = Output::default();
    let imports = import_functions(&mut out, translation, types, &description);
    let destructors = import_destructors(&mut out, translation, &description, held.clone());
    let exit = run.map(|_| out.import(EXIT, &[I32], &[]));
    let glue = Glue::new(&mut out, translation.component.num_runtime_component_instances);
    let mut linker = Linker {
        translation,
        types,
        description: &description,
        out,
        glue,
        imports,
        destructors,
        instances: Vec::new(),
        memories: Vec::new(),
        reallocs: Vec::new(),
        post_returns: Vec::new(),
        trampolines: HashMap::new(),
        transcoders: HashMap::new(),
    };
    translation.component.initializers.iter().try_for_each(|step| linker.step(step, module))?;
    linker.export_functions(run.zip(exit))?;
    linker.export_allocator();
    linker.export_resources(&held);
    Ok(linker.out.finish(&description.world))
}

/// The index of the export `run` of `wasi:cli/run`, if there is one of the right type.
fn find_run(world: &World) -> Option<usize> {
    world.exports.iter().position(|export| {
        (&*track(&export.interface), &*export.name) == RUN
            && export.params.is_empty()
            && export.result.is_some_and(|ty| *world.ty(ty) == Type::Result(None, None))
    })
}

fn import_functions(
    out: &mut Output,
    translation: &ComponentTranslation,
    types: &ComponentTypesBuilder,
    description: &Description<'_>,
) -> HashMap<LoweredIndex, u32> {
    let import = |(at, trampoline): (TrampolineIndex, &Trampoline)| {
        let Trampoline::LowerImport { index, .. } = trampoline else { return None };
        let function = &description.world.imports[description.lowered[index]];
        let [params, results] = signature(types, translation.component.trampolines[at]);
        Some((*index, out.import((&function.interface, &function.name), &params, &results)))
    };
    translation.trampolines.iter().filter_map(import).collect()
}

/// Imports the destructor of each imported resource that is in `dropped`, or that the component
/// drops.
fn import_destructors(
    out: &mut Output,
    translation: &ComponentTranslation,
    description: &Description<'_>,
    mut dropped: BTreeSet<u32>,
) -> HashMap<u32, u32> {
    for trampoline in translation.trampolines.values() {
        if let Trampoline::ResourceDrop { ty, .. } = trampoline {
            dropped.extend(description.table(*ty).map(|(_, resource)| resource));
        }
    }
    let import = |number: u32| {
        let resource = &description.world.resources[number as usize];
        let name = format!("{RESOURCE_DROP}{}", resource.name);
        let import = || (number, out.import((&resource.interface, &name), &[I32], &[]));
        resource.owner.is_none().then(import)
    };
    dropped.into_iter().filter_map(import).collect()
}

/// The parameters and the results of a core function that the canonical ABI defines.
fn signature(types: &ComponentTypesBuilder, ty: ModuleInternedTypeIndex) -> [Vec<ValType>; 2] {
    let ty = types.module_types_builder()[ty].unwrap_func();
    let convert = |ty: &WasmValType| match ty {
        WasmValType::I32 => I32,
        WasmValType::I64 => ValType::I64,
        WasmValType::F32 => ValType::F32,
        WasmValType::F64 => ValType::F64,
        WasmValType::V128 | WasmValType::Ref(_) => unreachable!("the canonical ABI has no {ty}"),
    };
    [ty.params(), ty.results()].map(|types| types.iter().map(convert).collect())
}

impl<'a> Linker<'a> {
    fn step<'m: 'a>(
        &mut self,
        step: &GlobalInitializer,
        module: &dyn Fn(StaticModuleIndex) -> &'m [u8],
    ) -> Result<(), Error> {
        match step {
            GlobalInitializer::InstantiateModule(InstantiateModule::Static(index, imports), _) => {
                let imports = imports.iter().map(|it| self.resolve(it));
                let imports = imports.collect::<Result<Vec<_>, _>>()?;
                self.instances.push(Instance::new(&mut self.out, module(*index), &imports)?);
            }
            GlobalInitializer::InstantiateModule(InstantiateModule::Import(..), _) => {
                return Err(Error::ImportedModule);
            }
            GlobalInitializer::ExtractMemory(memory) => {
                let index = self.exported(&memory.export);
                let name = exports::memory(memory.index.as_u32());
                self.out.exports.export(&name, ExportKind::Memory, index);
                self.memories.push(index);
            }
            GlobalInitializer::ExtractRealloc(realloc) => {
                let function = self.resolve(&realloc.def)?;
                self.reallocs.push(function);
            }
            GlobalInitializer::ExtractPostReturn(post_return) => {
                let function = self.resolve(&post_return.def)?;
                self.post_returns.push(function);
            }
            GlobalInitializer::Resource(resource) => {
                let index = self.translation.component.resource_index(resource.index);
                if let Some(destructor) = &resource.dtor {
                    let function = self.resolve(destructor)?;
                    self.destructors
                        .insert(self.description.resources[index.as_u32() as usize], function);
                }
            }
            GlobalInitializer::LowerImport { .. } => {}
            GlobalInitializer::ExtractCallback(_) | GlobalInitializer::ExtractTable(_) => {
                return Err(Error::Wasi03("async functions".into()));
            }
        }
        Ok(())
    }

    fn exported<T: Copy + Into<EntityIndex>>(&self, export: &CoreExport<T>) -> u32 {
        let ExportItem::Index(index) = export.item else {
            unreachable!("only an imported module's exports go by name")
        };
        self.instances[export.instance.as_u32() as usize].item(index.into())
    }

    fn resolve(&mut self, item: &CoreDef) -> Result<u32, Error> {
        match item {
            CoreDef::Export(export) => Ok(self.exported(export)),
            CoreDef::InstanceFlags(instance) => Ok(self.glue.may_leave(instance.as_u32())),
            CoreDef::Trampoline(index) => {
                if !self.trampolines.contains_key(index) {
                    let function = self.trampoline(*index)?;
                    self.trampolines.insert(*index, function);
                }
                Ok(self.trampolines[index])
            }
            CoreDef::UnsafeIntrinsic(_) | CoreDef::TaskMayBlock => {
                Err(Error::Wasi03("async functions".into()))
            }
        }
    }

    /// Writes a function that Wasmtime's runtime would provide. The steps so far have made all that
    /// it needs.
    fn trampoline(&mut self, at: TrampolineIndex) -> Result<u32, Error> {
        let Self { translation, types, description, out, glue, .. } = self;
        let table = |ty| description.table(ty).expect("a built-in's type is concrete");
        let tables = || {
            let all = (0..).take(types.num_resource_tables());
            Vec::from_iter(all.map(|it| description.table(TypeResourceTableIndex::from_u32(it))))
        };
        Ok(match translation.trampolines[at] {
            Trampoline::LowerImport { index, options, .. } => {
                let name = description.world.imports[description.lowered[&index]].core_name();
                let context = description.world.contexts[options.as_u32() as usize];
                let has_memory = translation.component.options[options].memory().is_some();
                let ty = signature(types, translation.component.trampolines[at]);
                let call = (options.as_u32(), context, has_memory);
                glue.lower(out, &name, &ty, self.imports[&index], call)
            }
            Trampoline::Transcoder { op, from, to, .. } => {
                let [from, to] = [from, to].map(|it| self.memories[it.as_u32() as usize]);
                if let Entry::Vacant(entry) = self.transcoders.entry([from, to]) {
                    entry.insert(Instance::new(out, &TRANSCODERS, &[from, to, glue.trap])?);
                }
                self.transcoders[&[from, to]].exported_functions[op.symbol_fragment()]
            }
            Trampoline::ResourceNew { ty, .. } => glue.resource_new(out, table(ty)),
            Trampoline::ResourceRep { ty, .. } => glue.resource_rep(out, table(ty)),
            Trampoline::ResourceDrop { ty, .. } => {
                glue.resource_drop(out, table(ty), self.destructors.get(&table(ty).1).copied())
            }
            Trampoline::ResourceTransferOwn => glue.transfer_own(out, &tables()),
            Trampoline::ResourceTransferBorrow => {
                glue.transfer_borrow(out, &tables(), &description.world.resources)
            }
            Trampoline::EnterSyncCall => glue.enter(out),
            Trampoline::ExitSyncCall => glue.canon("leave"),
            Trampoline::Trap => glue.trap,
            ref other => return Err(Error::Wasi03(other.symbol_name())),
        })
    }

    /// Exports the component's functions. `run` has the index of the one that `_start` is to call,
    /// and the function by which it exits.
    fn export_functions(&mut self, run: Option<(usize, u32)>) -> Result<(), Error> {
        let Description { world, lifted, .. } = self.description;
        for (at, (export, (function, options))) in world.exports.iter().zip(lifted).enumerate() {
            let options = &self.translation.component.options[*options];
            let function = self.resolve(function)?;
            self.out.export_function(&export.core_name(), function);
            let post_return = options.post_return.map(|index| {
                let [_, results] = signature(self.types, options.core_type);
                let inner = self.post_returns[index.as_u32() as usize];
                let instance = options.instance.as_u32();
                let outer = self.glue.post_return(&mut self.out, instance, &results, inner);
                self.out.export_function(&export.post_return(), outer);
                outer
            });
            if let Some((_, exit)) = run.filter(|&(run, _)| run == at) {
                let start = self.glue.start(&mut self.out, function, post_return, exit);
                self.out.export_function("_start", start);
            }
        }
        Ok(())
    }

    fn export_allocator(&mut self) {
        let reallocs = self.translation.component.options.values().map(|options| {
            let CanonicalOptionsDataModel::LinearMemory(memory) = options.data_model else {
                return None;
            };
            Some((options.instance.as_u32(), self.reallocs[memory.realloc?.as_u32() as usize]))
        });
        self.glue.export_allocator(&mut self.out, &Vec::from_iter(reallocs));
    }

    fn export_resources(&mut self, held: &BTreeSet<u32>) {
        if held.is_empty() {
            return;
        }
        self.glue.export_handles(&mut self.out);
        for &resource in held {
            let destructor = self.destructors.get(&resource);
            let name = exports::destructor(resource);
            let function = self.out.define(&name, &[I32], &[], |code| {
                destructor.map(|function| code.local_get(0).call(*function));
            });
            self.out.export_function(&name, function);
        }
    }
}
