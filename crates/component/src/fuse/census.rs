//! Reads a component before the translator does.
//!
//! The translator goes through a nested component each time that it is instantiated, and through a
//! type each time that it is mentioned. Both can double at every level, so they are counted first.

use std::collections::HashMap;

use wasmparser::component_types::{
    ComponentAnyTypeId, ComponentDefinedType, ComponentEntityType, ComponentValType,
};
use wasmparser::types::TypesRef;
use wasmparser::{
    CanonicalFunction, ComponentAlias, ComponentExternalKind, ComponentInstance,
    ComponentOuterAliasKind, ComponentTypeRef, Instance, Parser, Payload, Validator,
};

use super::{Error, FEATURES};

/// A program in Python has 15 or so.
const MOST_INSTANCES: u64 = 2_000;
/// The bytes of declarations and the nodes of types that may be gone through, besides one for each
/// byte of the file. This many take about half a second.
const MOST_WORK: u64 = 4_000_000;

/// The packages that have a WASI 0.3.
const WASI_PACKAGES: [&str; 7] = ["cli", "clocks", "filesystem", "http", "io", "random", "sockets"];

/// What instantiating a component takes.
#[derive(Clone, Copy, Default)]
struct Cost {
    instances: u64,
    work: u64,
}

/// A component or a core module that is being read.
#[derive(Default)]
struct Scope {
    cost: Cost,
    /// By index. One that is imported, or exported by an instance, is not known.
    components: Vec<Option<Cost>>,
}

#[derive(Default)]
struct Census {
    scopes: Vec<Scope>,
    /// The nodes of each type when it is written out.
    nodes: HashMap<ComponentAnyTypeId, u64>,
    /// The longest import section of a core module so far.
    longest_imports: u64,
    /// The work of reading everything once, whether it is instantiated or not.
    work: u64,
}

pub(super) fn check(wasm: &[u8]) -> Result<(), Error> {
    let explain = |error: wasmparser::Error| match error.message() {
        "unexpected end-of-file" | "section too large" => Error::CutOff(wasm.len()),
        message if message.contains("model async") => Error::Wasi03("async functions".into()),
        _ => error.into(),
    };
    // Parsing is quick, and a version says more than the validator would.
    let mut depth = 0;
    for payload in Parser::new(0).parse_all(wasm) {
        match payload.map_err(explain)? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(imports) if depth == 1 => {
                imports.into_iter().try_for_each(|it| check_version(it?.name.name))?;
            }
            Payload::ComponentExportSection(exports) if depth == 1 => {
                exports.into_iter().try_for_each(|it| check_version(it?.name.name))?;
            }
            _ => {}
        }
    }

    let most_work = MOST_WORK + wasm.len() as u64;
    let mut validator = Validator::new_with_features(FEATURES);
    let mut census = Census::default();
    for payload in Parser::new(0).parse_all(wasm) {
        let payload = payload?;
        validator.payload(&payload).map_err(explain)?;
        census.read(payload, &validator)?;
        let cost = census.scopes.last().map(|scope| scope.cost).unwrap_or_default();
        if cost.instances > MOST_INSTANCES {
            return Err(Error::TooLarge(MOST_INSTANCES, "instances"));
        } else if cost.work.max(census.work) > most_work {
            return Err(Error::TooLarge(most_work, "declarations"));
        }
    }
    Ok(())
}

fn check_version(name: &str) -> Result<(), Error> {
    let parts = name.strip_prefix("wasi:").and_then(|name| name.split_once('/'));
    let Some((package, rest)) = parts else { return Ok(()) };
    let version = rest.split_once('@').map_or("", |(_, version)| version);
    if WASI_PACKAGES.contains(&package) && version.starts_with("0.3.") {
        Err(Error::Wasi03(name.into()))
    } else if WASI_PACKAGES.contains(&package) && version.starts_with("0.2.0-") {
        Err(Error::Draft(name.into()))
    } else {
        Ok(())
    }
}

impl Census {
    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a header has opened one")
    }

    /// Counts a payload that `validator` has just accepted.
    fn read(&mut self, payload: Payload<'_>, validator: &Validator) -> Result<(), Error> {
        let types = || validator.types(0).expect("a component is open");
        let length = payload.as_section().map_or(0, |(_, range)| range.len() as u64);
        let mut work = length;
        match payload {
            Payload::Version { .. } => {
                self.scopes.push(Scope::default());
            }
            Payload::End(_) => {
                let Scope { cost, .. } = self.scopes.pop().expect("a header has opened one");
                let Some(outer) = self.scopes.last_mut() else { return Ok(()) };
                if outer.components.len() < types().component_count() as usize {
                    outer.components.push(Some(cost));
                }
            }
            Payload::ImportSection(_) => self.longest_imports = self.longest_imports.max(length),
            Payload::InstanceSection(instances) => {
                for instance in instances {
                    if let Instance::Instantiate { .. } = instance? {
                        self.scope().cost.instances += 1;
                        // An import takes four bytes or more, and is looked up quickly.
                        work += self.longest_imports / 16;
                    }
                }
            }
            Payload::ComponentInstanceSection(instances) => {
                let first = types().component_instance_count() - instances.count();
                for (index, instance) in (first..).zip(instances) {
                    work += self.nodes(types(), types().component_instance_at(index).into());
                    if let ComponentInstance::Instantiate { component_index, .. } = instance? {
                        let scope = self.scope();
                        let inner = scope.components[component_index as usize];
                        let inner = inner.ok_or(Error::Incomplete("a component"))?;
                        scope.cost.instances += 1 + inner.instances;
                        scope.cost.work += inner.work;
                    }
                }
            }
            Payload::ComponentCanonicalSection(functions) => {
                for function in functions {
                    let ty = match function? {
                        CanonicalFunction::Lift { type_index, .. } => {
                            types().component_any_type_at(type_index)
                        }
                        CanonicalFunction::Lower { func_index, .. } => {
                            types().component_function_at(func_index).into()
                        }
                        _ => continue,
                    };
                    work += self.nodes(types(), ty);
                }
            }
            Payload::ComponentImportSection(imports) => {
                for import in imports {
                    let import = import?;
                    let item = types().component_item_for_import(import.name.name);
                    work += item.map_or(0, |item| self.entity_nodes(types(), item.ty));
                    if let ComponentTypeRef::Component(_) = import.ty {
                        self.scope().components.push(None);
                    }
                }
            }
            Payload::ComponentExportSection(exports) => {
                for export in exports {
                    let export = export?;
                    let item = types().component_item_for_export(export.name.name);
                    work += item.map_or(0, |item| self.entity_nodes(types(), item.ty));
                    if export.kind == ComponentExternalKind::Component {
                        let components = &mut self.scope().components;
                        components.push(components[export.index as usize]);
                    }
                }
            }
            Payload::ComponentAliasSection(aliases) => {
                for alias in aliases {
                    let known = match alias? {
                        ComponentAlias::InstanceExport {
                            kind: ComponentExternalKind::Component,
                            ..
                        } => None,
                        ComponentAlias::Outer {
                            kind: ComponentOuterAliasKind::Component,
                            count,
                            index,
                        } => {
                            self.scopes[self.scopes.len() - 1 - count as usize].components
                                [index as usize]
                        }
                        _ => continue,
                    };
                    self.scope().components.push(known);
                }
            }
            // What is in a core module counts towards the size of the result.
            _ => work = 0,
        }
        self.scope().cost.work += work;
        self.work += work;
        Ok(())
    }

    fn entity_nodes(&mut self, types: TypesRef<'_>, entity: ComponentEntityType) -> u64 {
        match entity {
            ComponentEntityType::Func(id) => self.nodes(types, id.into()),
            ComponentEntityType::Instance(id) => self.nodes(types, id.into()),
            ComponentEntityType::Component(id) => self.nodes(types, id.into()),
            ComponentEntityType::Type { created, .. } => self.nodes(types, created),
            ComponentEntityType::Module(_) | ComponentEntityType::Value(_) => 1,
        }
    }

    /// How many nodes a type has when it is written out. The validator limits its depth.
    fn nodes(&mut self, types: TypesRef<'_>, id: ComponentAnyTypeId) -> u64 {
        use ComponentDefinedType as Defined;

        if let Some(&known) = self.nodes.get(&id) {
            return known;
        }
        let (mut values, mut entities, mut names) = (Vec::new(), Vec::new(), 0);
        match id {
            ComponentAnyTypeId::Resource(_) => {}
            ComponentAnyTypeId::Func(id) => {
                values.extend(types[id].params.iter().map(|(_, ty)| *ty).chain(types[id].result));
            }
            ComponentAnyTypeId::Instance(id) => entities.extend(types[id].exports.values()),
            ComponentAnyTypeId::Component(id) => {
                entities.extend(types[id].imports.values().chain(types[id].exports.values()));
            }
            ComponentAnyTypeId::Defined(id) => match &types[id] {
                Defined::Record(record) => values.extend(record.fields.values()),
                Defined::Tuple(tuple) => values.extend(&tuple.types),
                Defined::Variant(variant) => {
                    names = variant.cases.len();
                    values.extend(variant.cases.values().filter_map(|case| case.ty));
                }
                Defined::Enum(cases) | Defined::Flags(cases) => names = cases.len(),
                Defined::List { element: ty, .. } | Defined::Option { ty, .. } => values.push(*ty),
                Defined::Result { ok, err, .. } => values.extend(ok.iter().chain(err)),
                _ => {}
            },
        }
        let mut nodes = 1 + names as u64;
        for value in values {
            nodes += match value {
                ComponentValType::Type(id) => self.nodes(types, id.into()),
                ComponentValType::Primitive(_) => 1,
            };
        }
        nodes += entities.into_iter().map(|item| self.entity_nodes(types, item.ty)).sum::<u64>();
        self.nodes.insert(id, nodes);
        nodes
    }
}
