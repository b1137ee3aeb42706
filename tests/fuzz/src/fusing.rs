//! A fused component must do what its core instances do on stock Wasmtime.

use std::fmt::Write;

use arbitrary::{Result, Unstructured};
use thinwall::memory::Prepared;
use thinwall::rewrite::internal::custom_section;
use thinwall::wasmtime::{ExternType, Linker, Module, Store, Val, ValType};
use thinwall_component::fuse::fuse;
use thinwall_component::world::{SECTION, World};
use wasm_encoder::{
    ComponentBuilder, ComponentExportKind, ExportKind, ModuleArg, PrimitiveValType,
};
use wasmparser::{Validator, WasmFeatures};

use crate::USELESS;
use crate::behaviour::{Run, STOCK, arguments, ending};
use crate::modules::config;

const MAX_SIZE: u64 = 16 << 20;

/// A core instance. It imports from the one before it, under the name `previous`.
#[derive(Clone)]
struct Part {
    wasm: Vec<u8>,
    module: Module,
    /// The index of the instance that it imports from.
    previous: usize,
}

pub(crate) fn run(input: &mut Unstructured<'_>) -> Result<()> {
    if input.peek_bytes(4) == Some(b"\0asm") {
        return damaged(input.bytes(input.len())?);
    }
    let number = input.arbitrary()?;
    let mut parts = Vec::<Part>::new();
    for _ in 0..input.int_in_range(1..=4)? {
        parts.push(match parts.last() {
            Some(last) if input.ratio(1, 4)? => last.clone(),
            _ => part(&parts, input)?,
        });
    }
    for index in 0..parts.len() {
        parts.push(Part::new(probe(&parts[index].module), index)?);
    }
    let fused = fuse(&compose(&parts), MAX_SIZE).unwrap();
    let fused = Prepared::from(&Module::new(&STOCK, fused).unwrap());

    let mut store = Store::new(&STOCK, ());
    let mut instances = Vec::new();
    let started = parts.iter().try_for_each(|part| {
        let mut linker = Linker::new(&STOCK);
        if let Some(&previous) = instances.get(part.previous) {
            linker.instance(&mut store, "previous", previous)?;
        }
        linker.instantiate(&mut store, &part.module).map(|instance| instances.push(instance))
    });
    // Of several causes, the two can meet different ones first.
    let (mut ours, found) = Run::start(&fused.into());
    assert_eq!(found.is_ok(), started.is_ok(), "at the start: {found:?}, {started:?}");
    if started.is_err() {
        return USELESS;
    }
    for (index, (part, name, _)) in lifted(&parts).enumerate() {
        let function = instances[part].get_func(&mut store, name).unwrap();
        let ty = function.ty(&store);
        let mut results = vec![Val::I32(0); ty.results().len()];
        let called = function.call(&mut store, &arguments(&ty, number).unwrap(), &mut results);
        let expected = ending(called.map(|()| results));
        if expected == Err(Some(thinwall::wasmtime::Trap::StackOverflow)) {
            return USELESS;
        }
        assert_eq!(ours.call(&format!("$root#f{index}"), number), Some(expected), "{name:?}");
    }
    Ok(())
}

/// Fusing never panics, and a valid component becomes a valid module with readable types.
fn damaged(component: &[u8]) -> Result<()> {
    let is_valid = |wasm| Validator::new_with_features(WasmFeatures::all()).validate_all(wasm);
    let Ok(fused) = fuse(component, MAX_SIZE) else { return USELESS };
    World::decode(custom_section(&fused, SECTION).unwrap()).unwrap();
    if is_valid(component).is_ok() {
        is_valid(&fused).map(drop).unwrap();
    }
    Ok(())
}

impl Part {
    fn new(wasm: Vec<u8>, previous: usize) -> Result<Self> {
        let module = Module::new(&STOCK, &wasm).map_err(|_| arbitrary::Error::IncorrectFormat)?;
        Ok(Self { wasm, module, previous })
    }
}

/// A module that can import what the last of `parts` exports.
fn part(parts: &[Part], input: &mut Unstructured<'_>) -> Result<Part> {
    let offered = parts.last().map(|part| imports(&part.module)).unwrap_or_default();
    let offered = wat::parse_str(format!("(module {offered})")).unwrap();
    let config = wasm_smith::Config {
        available_imports: Some(offered),
        max_imports: 20,
        min_memories: 0,
        // A wait could last for ever, and the GC heap has no limit here.
        threads_enabled: false,
        gc_enabled: false,
        ..config(input)?
    };
    let mut module = wasm_smith::Module::new(config, input)?;
    module.ensure_termination(500).map_err(|_| arbitrary::Error::IncorrectFormat)?;
    Part::new(module.to_bytes(), parts.len().saturating_sub(1))
}

/// The text that imports each export of a module, as `$0` and so on.
fn imports(module: &Module) -> String {
    let limits = |minimum, maximum: Option<u64>| {
        maximum.map_or(format!("{minimum}"), |maximum| format!("{minimum} {maximum}"))
    };
    let list = |types: &mut dyn Iterator<Item = ValType>| {
        String::from_iter(types.map(|ty| format!(" {ty}")))
    };
    let import = |(index, export): (usize, thinwall::wasmtime::ExportType<'_>)| {
        let item = match export.ty() {
            ExternType::Func(ty) => {
                let [params, results] = [list(&mut ty.params()), list(&mut ty.results())];
                format!("func ${index} (param{params}) (result{results})")
            }
            ExternType::Tag(ty) => format!("tag ${index} (param{})", list(&mut ty.ty().params())),
            ExternType::Global(ty) if ty.mutability().is_var() => {
                format!("global ${index} (mut {})", ty.content())
            }
            ExternType::Global(ty) => format!("global ${index} {}", ty.content()),
            ExternType::Table(ty) => {
                format!("table ${index} {} {}", limits(ty.minimum(), ty.maximum()), ty.element())
            }
            ExternType::Memory(ty) => {
                format!("memory ${index} {}", limits(ty.minimum(), ty.maximum()))
            }
        };
        let name = String::from_iter(export.name().bytes().map(|byte| format!("\\{byte:02x}")));
        format!(r#"(import "previous" "{name}" ({item}))"#)
    };
    module.exports().enumerate().map(import).collect()
}

/// A module with a function for each global, table and memory of another, which sums it up.
fn probe(module: &Module) -> Vec<u8> {
    let mut text = format!("(module {}", imports(module));
    for (index, export) in module.exports().enumerate() {
        let (item, len) = match export.ty() {
            ExternType::Global(ty) if ty.content().is_num() => {
                let ty = ty.content();
                let _ =
                    write!(text, r#"(func (export "{index}") (result {ty}) global.get ${index})"#);
                continue;
            }
            ExternType::Table(_) => (
                format!("(i64.extend_i32_u (ref.is_null (table.get ${index} (local.get 0))))"),
                format!("(table.size ${index})"),
            ),
            ExternType::Memory(_) => (
                format!("(i64.load ${index} (i32.shl (local.get 0) (i32.const 3)))"),
                format!("(i32.shl (memory.size ${index}) (i32.const 13))"),
            ),
            _ => continue,
        };
        let _ = write!(
            text,
            r#"(func (export "{index}") (result i64) (local i32 i64)
                (local.set 1 (i64.extend_i32_u (local.tee 0 {len})))
                (loop $next (if (local.get 0) (then
                    (local.set 0 (i32.sub (local.get 0) (i32.const 1)))
                    (local.set 1 (i64.add (i64.mul (local.get 1) (i64.const 31)) {item}))
                    (br $next))))
                (local.get 1))"#
        );
    }
    wat::parse_str(text + ")").unwrap()
}

/// The parameters and the result of a function that a component can export.
type Signature = (Vec<PrimitiveValType>, Option<PrimitiveValType>);

/// The index of the part, the name and the type of each export that can be lifted as it is.
fn lifted(parts: &[Part]) -> impl Iterator<Item = (usize, &str, Signature)> {
    let lift = |ty: ValType| match ty {
        ValType::I32 => Some(PrimitiveValType::U32),
        ValType::I64 => Some(PrimitiveValType::U64),
        ValType::F32 => Some(PrimitiveValType::F32),
        ValType::F64 => Some(PrimitiveValType::F64),
        _ => None,
    };
    parts.iter().enumerate().flat_map(move |(index, part)| {
        part.module.exports().filter_map(move |export| {
            let ty = export.ty().func()?.clone();
            let params: Vec<_> = ty.params().map(lift).collect::<Option<_>>()?;
            let results: Vec<_> = ty.results().map(lift).collect::<Option<_>>()?;
            let fits = params.len() <= 16 && results.len() <= 1;
            fits.then(|| (index, export.name(), (params, results.first().copied())))
        })
    })
}

/// A component that instantiates the parts, and exports what can be lifted as `f0` and so on.
fn compose(parts: &[Part]) -> Vec<u8> {
    let mut component = ComponentBuilder::default();
    let index = |index: usize| u32::try_from(index).unwrap();
    for (at, part) in parts.iter().enumerate() {
        let module = component.core_module_raw(None, &part.wasm);
        let previous = ("previous", ModuleArg::Instance(index(part.previous)));
        component.core_instantiate(None, module, (part.previous < at).then_some(previous));
    }
    for (at, (part, name, (params, result))) in lifted(parts).enumerate() {
        let core = component.core_alias_export(None, index(part), name, ExportKind::Func);
        let (ty, mut encoder) = component.type_function(None);
        let names = Vec::from_iter((0..params.len()).map(|at| format!("p{at}")));
        encoder.params(names.iter().map(String::as_str).zip(params)).result(result.map(Into::into));
        let function = component.lift_func(None, core, ty, []);
        component.export(format!("f{at}"), ComponentExportKind::Func, function, None);
    }
    component.finish()
}
