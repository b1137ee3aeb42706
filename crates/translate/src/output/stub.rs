//! The module that stands in for a translated one in Wasmtime.
//!
//! It has the original's imports, exports, memory and active data. Each of its functions starts the
//! [library](super::library), and then carries out that code's requests until it is done. So imports
//! are called by WebAssembly, as ever, and the host needs no other way to link or to run a guest.

use thinwall_rewrite::reserved::SYSTEM_DATA;
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{
    BlockType, CodeSection, ConstExpr, CustomSection, DataSection, EntityType, ExportKind,
    ExportSection, Function, FunctionSection, GlobalSection, ImportSection, InstructionSink,
    MemorySection, NameMap, NameSection, StartSection, TypeSection,
};
use wasmparser::{DataKind, ExternalKind, ValType};

use super::with_slots;
use crate::error::Result;
use crate::module::{self, Module};
use crate::protocol;

/// The stub's own functions, of which all but the last are imports. They follow the original's
/// imports, and their types follow its types.
#[derive(Clone, Copy)]
enum Own {
    Start,
    Resume,
    Get,
    Put,
    /// `(entry: i32, i64) -> i64`, which calls the library and serves it. It takes and returns the
    /// first slot.
    Serve,
}

/// Writes the code of one function.
struct Code<'a> {
    module: &'a Module<'a>,
    function: Function,
    /// A local of the type `v128`. Those for the first slots follow it.
    vector: u32,
    /// How many slots are read from those locals.
    carried: u16,
}

fn index(len: usize) -> u32 {
    len.try_into().expect("a valid module has fewer")
}

impl<'a> Code<'a> {
    fn new(module: &'a Module<'a>, params: usize, carried: u16) -> Self {
        use wasm_encoder::ValType::{I64, V128};

        let function = Function::new([(1, V128), (carried.into(), I64)]);
        Self { module, function, vector: index(params), carried }
    }

    fn local(&self, slot: u16) -> u32 {
        self.vector + 1 + u32::from(slot)
    }

    fn sink(&mut self) -> InstructionSink<'_> {
        self.function.instructions()
    }

    fn call(&mut self, own: Own) {
        let function = index(self.module.imports.len()) + own as u32;
        self.sink().call(function);
    }

    fn get_slot(&mut self, slot: u16) {
        let local = self.local(slot);
        if slot < self.carried {
            self.sink().local_get(local);
        } else {
            self.sink().i32_const(slot.into());
            self.call(Own::Get);
        }
    }

    fn put_slot(&mut self, slot: u16) {
        let local = self.local(slot);
        if slot == 0 {
            self.sink().local_set(local);
        } else {
            self.sink().i32_const(slot.into());
            self.call(Own::Put);
        }
    }

    /// Pushes values from the slots.
    fn get(&mut self, types: &[ValType]) {
        for (ty, slot) in with_slots(types) {
            self.get_slot(slot);
            match ty {
                ValType::I32 => _ = self.sink().i32_wrap_i64(),
                ValType::F32 => _ = self.sink().i32_wrap_i64().f32_reinterpret_i32(),
                ValType::F64 => _ = self.sink().f64_reinterpret_i64(),
                ValType::V128 => {
                    self.sink().i64x2_splat();
                    self.get_slot(slot + 1);
                    self.sink().i64x2_replace_lane(1);
                }
                _ => {}
            }
        }
    }

    /// Pops values into the slots.
    fn put(&mut self, types: &[ValType]) {
        let vector = self.vector;
        for (ty, slot) in with_slots(types).into_iter().rev() {
            match ty {
                ValType::I32 => _ = self.sink().i64_extend_i32_u(),
                ValType::F32 => _ = self.sink().i32_reinterpret_f32().i64_extend_i32_u(),
                ValType::F64 => _ = self.sink().i64_reinterpret_f64(),
                ValType::V128 => {
                    self.sink().local_tee(vector).i64x2_extract_lane(1);
                    self.put_slot(slot + 1);
                    self.sink().local_get(vector).i64x2_extract_lane(0);
                }
                _ => {}
            }
            self.put_slot(slot);
        }
    }

    fn finish(mut self) -> Function {
        self.sink().end();
        self.function
    }
}

impl Module<'_> {
    /// The module that Wasmtime runs in place of this one, with its [`library`](Self::library).
    ///
    /// It exports neither tables nor globals that can change, since those are in the library.
    pub fn stub(&self) -> Result<Vec<u8>> {
        use wasm_encoder::ValType::{I32, I64};

        let (mut types, mut imports) = (TypeSection::new(), ImportSection::new());
        for ty in &self.types {
            types.ty().func_type(&ty.clone().try_into().expect("it has no concrete references"));
        }
        for (import, ty) in self.imports.iter().zip(&self.functions) {
            imports.import(import.module, import.name, EntityType::Function(*ty));
        }
        let resumed = [vec![I32], vec![I64; protocol::CARRIED.into()]].concat();
        let own: [(&str, &[_], &[_]); 4] = [
            (protocol::START, &[I32], &[]),
            (protocol::RESUME, &[I32, I64], &resumed),
            (protocol::GET, &[I32], &[I64]),
            (protocol::PUT, &[I64, I32], &[]),
        ];
        for (name, params, results) in own {
            imports.import(protocol::MODULE, name, EntityType::Function(types.len()));
            types.ty().function(params.to_vec(), results.to_vec());
        }

        let (mut functions, mut code) = (FunctionSection::new(), CodeSection::new());
        let (serve, entries) =
            (index(self.imports.len()) + Own::Serve as u32, Vec::from_iter(self.entries()));
        functions.function(types.len());
        types.ty().function([I32, I64], [I64]);
        code.function(&self.serve());
        for (entry, &function) in (0..).zip(&entries) {
            functions.function(self.functions[function as usize]);
            code.function(&self.entry(entry, function));
        }
        let entry = |function: u32| serve + 1 + index(entries.partition_point(|it| *it < function));

        let (mut exports, mut globals) = (ExportSection::new(), GlobalSection::new());
        let mut names = std::collections::BTreeMap::from([(serve, "<native code>")]);
        for export in &self.exports {
            match export.kind {
                ExternalKind::Func => {
                    exports.export(export.name, ExportKind::Func, entry(export.index));
                    names.insert(entry(export.index), export.name);
                }
                ExternalKind::Memory => _ = exports.export(export.name, ExportKind::Memory, 0),
                ExternalKind::Global => {
                    let (ty, value) = &self.globals[export.index as usize];
                    if !ty.mutable && !ty.content_type.is_reference_type() {
                        let value =
                            RoundtripReencoder.instruction(value.clone()).expect("it is a number");
                        exports.export(export.name, ExportKind::Global, globals.len());
                        globals.global(
                            (*ty).try_into().expect("it is a number"),
                            &ConstExpr::extended([value]),
                        );
                    }
                }
                _ => {}
            }
        }

        let mut memories = MemorySection::new();
        // A pure function gets the memory that it would import. The pass that does so for other
        // modules leaves one with further imports alone.
        let is_pure =
            self.imports.is_empty() && self.exports.iter().any(|it| it.name == SYSTEM_DATA);
        if let Some(ty) = self.memory {
            exports.export(protocol::MEMORY, ExportKind::Memory, 0);
            match self.memory_import.filter(|_| !is_pure) {
                Some(it) => _ = imports.import(it.module, it.name, EntityType::Memory(ty.into())),
                None => _ = memories.memory(ty.into()),
            }
        }
        let mut data = DataSection::new();
        for segment in &self.data {
            if let DataKind::Active { offset_expr, .. } = &segment.kind {
                let offset = ConstExpr::i32_const(module::offset(offset_expr)?.cast_signed());
                data.active(0, &offset, segment.data.iter().copied());
            }
        }

        let (mut name_section, mut map) = (NameSection::new(), NameMap::new());
        names.into_iter().for_each(|(function, name)| map.append(function, name));
        name_section.functions(&map);
        let mut stub = wasm_encoder::Module::new();
        stub.section(&types).section(&imports).section(&functions).section(&memories);
        stub.section(&globals).section(&exports);
        if let Some(start) = self.start {
            stub.section(&StartSection { function_index: entry(start) });
        }
        stub.section(&code).section(&data).section(&name_section);
        for (&name, &data) in &self.sections {
            stub.section(&CustomSection { name: name.into(), data: data.into() });
        }
        Ok(stub.finish())
    }

    /// The function that stands for one of the original's.
    fn entry(&self, entry: i32, function: u32) -> Function {
        let ty = self.function_type(function);
        let mut code = Code::new(self, ty.params().len(), 1);
        (0..index(ty.params().len())).for_each(|param| _ = code.sink().local_get(param));
        code.put(ty.params());
        code.sink().i32_const(entry);
        code.get_slot(0);
        code.call(Own::Serve);
        code.put_slot(0);
        code.get(ty.results());
        code.finish()
    }

    /// [`Own::Serve`]: a loop around a `br_table`, with a case for each request.
    fn serve(&self) -> Function {
        let requests = protocol::FIRST_IMPORT + index(self.imports.len());
        let mut code = Code::new(self, 2, protocol::CARRIED);
        code.sink().local_get(1).local_get(0);
        code.call(Own::Start);
        code.put_slot(0);
        code.sink().loop_(BlockType::Empty);
        match self.memory {
            Some(_) => code.sink().memory_size(0),
            None => code.sink().i32_const(0),
        };
        code.get_slot(0);
        code.call(Own::Resume);
        for slot in (0..protocol::CARRIED).rev() {
            let local = code.local(slot);
            code.sink().local_set(local);
        }
        code.sink().local_set(0);
        (0..requests).for_each(|_| _ = code.sink().block(BlockType::Empty));
        code.sink().local_get(0).br_table(0..requests, protocol::DONE);
        for request in 0..requests {
            code.sink().end();
            match request {
                protocol::GROW if self.memory.is_some() => {
                    code.get(&[ValType::I32]);
                    code.sink().memory_grow(0);
                    code.put(&[ValType::I32]);
                }
                protocol::DONE | protocol::GROW => {
                    code.get_slot(0);
                    code.sink().return_();
                }
                _ => {
                    let import = request - protocol::FIRST_IMPORT;
                    code.get(self.function_type(import).params());
                    code.sink().call(import);
                    code.put(self.function_type(import).results());
                }
            }
            code.sink().br(requests - 1 - request);
        }
        code.sink().end().unreachable();
        code.finish()
    }
}
