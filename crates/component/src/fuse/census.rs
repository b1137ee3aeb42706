//! Counts what the translator would do for a component, before it does.
//!
//! It goes through a nested component each time that it is instantiated, and through a type each
//! time that it is mentioned. It also copies an instance or a component, with all that is in it,
//! wherever that is passed on. Each of these can double at every step. Counts are floats, which do
//! not overflow.

use std::ops::AddAssign;

use wasmparser::{
    CanonicalFunction, ComponentAlias, ComponentExternalKind, ComponentInstance,
    ComponentOuterAliasKind, ComponentTypeRef, Parser, Payload, Validator,
};

use super::type_sizes::TypeSizes;
use super::{Error, FEATURES};

/// A program in Python has 15 or so.
const MOST_INSTANCES: u64 = 2_000;
/// The bytes of declarations and the nodes of types that may be gone through, besides one for each
/// byte of the file. This many take about half a second.
const MOST_WORK: u64 = 4_000_000;

/// What the validator's message has if a component is valid only with a later proposal.
const LATER_FEATURES: [&str; 3] =
    ["requires the component model", "require the component model", "memory64"];

/// An amount that grows with the size of the largest instance which its component is given.
#[derive(Clone, Copy, Default)]
struct Amount {
    fixed: f64,
    per_argument: f64,
}

/// What a component takes.
#[derive(Clone, Copy, Default)]
struct Cost {
    /// The instances that instantiating it makes, and the work of that.
    instances: u64,
    work: Amount,
    /// The size of the instance that it becomes.
    exports: Amount,
    /// The size of the outer components that it refers to.
    captured: f64,
}

/// A component or a core module that is being read.
#[derive(Default)]
struct Scope {
    cost: Cost,
    /// By index.
    components: Vec<Cost>,
    /// The size of each, by index.
    instances: Vec<Amount>,
}

#[derive(Default)]
struct Census {
    scopes: Vec<Scope>,
    types: TypeSizes,
    /// The longest import section of a core module so far.
    longest_imports: usize,
    /// The work of reading everything once, whether it is instantiated or not.
    work: f64,
}

pub(super) fn check(wasm: &[u8]) -> Result<(), Error> {
    let most_work = MOST_WORK + wasm.len() as u64;
    let mut validator = Validator::new_with_features(FEATURES);
    let mut census = Census::default();
    for payload in Parser::new(0).parse_all(wasm) {
        let payload = payload?;
        census.count_instances(&payload, &validator)?;
        census.check(most_work)?;
        validator.payload(&payload).map_err(|error| match error.message() {
            message if message.contains("model async") => Error::Wasi03("async functions".into()),
            message if LATER_FEATURES.iter().any(|words| message.contains(words)) => {
                Error::Unsupported(message.into())
            }
            _ => error.into(),
        })?;
        census.count_valid(payload, &validator)?;
        census.check(most_work)?;
    }
    Ok(())
}

impl Census {
    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a header has opened one")
    }

    fn check(&self, most_work: u64) -> Result<(), Error> {
        let Cost { instances, work, captured, .. } =
            self.scopes.last().map(|scope| scope.cost).unwrap_or_default();
        let total = work.fixed + work.per_argument + captured;
        if instances > MOST_INSTANCES {
            Err(Error::TooLarge(MOST_INSTANCES, "instances"))
        } else if total.max(self.work) > most_work as f64 || total.is_nan() {
            Err(Error::TooLarge(most_work, "declarations"))
        } else {
            Ok(())
        }
    }

    fn add_work(&mut self, work: f64) {
        self.scope().cost.work += Amount::from(work);
        self.work += work;
    }

    /// Counts a section of instances. Validating one can take long, so this comes first, and
    /// passes over an index that is out of range.
    fn count_instances(
        &mut self,
        payload: &Payload<'_>,
        validator: &Validator,
    ) -> Result<(), Error> {
        match payload {
            Payload::InstanceSection(instances) => {
                for instance in instances.clone() {
                    if let wasmparser::Instance::Instantiate { .. } = instance? {
                        self.scope().cost.instances += 1;
                        // An import takes four bytes or more, and is looked up quickly.
                        self.add_work(self.longest_imports as f64 / 16.0);
                    }
                }
            }
            Payload::ComponentInstanceSection(instances) => {
                for instance in instances.clone() {
                    let size = match instance? {
                        ComponentInstance::FromExports(items) => {
                            let mut size = Amount::default();
                            for item in items {
                                size += self.scope().pass(item.kind, item.index)?;
                            }
                            size
                        }
                        ComponentInstance::Instantiate { component_index, args } => {
                            let Some(&inner) =
                                self.scope().components.get(component_index as usize)
                            else {
                                return Ok(());
                            };
                            let types = validator.types(0).expect("a component is open");
                            let nodes =
                                self.types.of(types, types.component_at(component_index).into());
                            self.add_work(nodes + inner.captured);
                            let mut largest = Amount::default();
                            for argument in args {
                                largest =
                                    largest.max(self.scope().pass(argument.kind, argument.index)?);
                            }
                            let cost = &mut self.scope().cost;
                            cost.instances += 1 + inner.instances;
                            cost.work += inner.work.given(largest);
                            inner.exports.given(largest)
                        }
                    };
                    self.scope().instances.push(size);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Counts a payload that `validator` has just accepted.
    fn count_valid(&mut self, payload: Payload<'_>, validator: &Validator) -> Result<(), Error> {
        let types = || validator.types(0).expect("a component is open");
        let length = payload.as_section().map_or(0, |(_, range)| range.len());
        let mut work = length as f64;
        match payload {
            Payload::Version { .. } => self.scopes.push(Scope::default()),
            Payload::End(_) => {
                let Scope { cost, .. } = self.scopes.pop().expect("a header has opened one");
                let Some(outer) = self.scopes.last_mut() else { return Ok(()) };
                if outer.components.len() < types().component_count() as usize {
                    outer.components.push(cost);
                    work = cost.captured;
                }
            }
            Payload::ImportSection(_) => self.longest_imports = self.longest_imports.max(length),
            Payload::InstanceSection(_) => {}
            Payload::ComponentInstanceSection(instances) => {
                let end = types().component_instance_count();
                for index in end - instances.count()..end {
                    work += self.types.of(types(), types().component_instance_at(index).into());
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
                    work += self.types.of(types(), ty);
                }
            }
            Payload::ComponentImportSection(imports) => {
                for import in imports {
                    let import = import?;
                    let item = types().component_item_for_import(import.name.name);
                    work += item.map_or(0.0, |item| self.types.of_entity(types(), item.ty));
                    if let ComponentTypeRef::Instance(_) = import.ty {
                        self.scope().instances.push(ARGUMENT);
                    }
                }
            }
            Payload::ComponentExportSection(exports) => {
                for export in exports {
                    let export = export?;
                    let item = types().component_item_for_export(export.name.name);
                    work += item.map_or(0.0, |item| self.types.of_entity(types(), item.ty));
                    let size = self.scope().copy(export.kind, export.index)?;
                    self.scope().cost.exports += size;
                }
            }
            Payload::ComponentAliasSection(aliases) => {
                aliases.into_iter().try_for_each(|alias| self.count_alias(alias?))?;
            }
            // What is in a core module counts towards the size of the result.
            _ => work = 0.0,
        }
        self.add_work(work);
        Ok(())
    }

    fn count_alias(&mut self, alias: ComponentAlias<'_>) -> Result<(), Error> {
        match alias {
            // A part of an instance counts as all of it.
            ComponentAlias::InstanceExport { kind, instance_index, .. } => {
                self.scope().copy(kind, instance_index)?;
            }
            ComponentAlias::Outer { kind: ComponentOuterAliasKind::Component, count, index } => {
                let outer = self.scopes.len() - 1 - count as usize;
                let component = self.scopes[outer].components[index as usize];
                for scope in &mut self.scopes[outer + 1..] {
                    scope.cost.captured += 1.0 + component.captured;
                }
                self.scope().components.push(component);
                self.add_work(component.captured);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Scope {
    /// Counts the work of passing an item on, and returns its size.
    fn pass(&mut self, kind: ComponentExternalKind, index: u32) -> Result<Amount, Error> {
        let size = match kind {
            ComponentExternalKind::Component => return Err(Error::ComponentValue),
            ComponentExternalKind::Instance => self.instances.get(index as usize).copied(),
            _ => None,
        };
        let mut size = size.unwrap_or_default();
        size.fixed += 1.0;
        self.cost.work += size;
        Ok(size)
    }

    /// As [`pass`](Self::pass), where the item also gets a new index.
    fn copy(&mut self, kind: ComponentExternalKind, index: u32) -> Result<Amount, Error> {
        let size = self.pass(kind, index)?;
        self.instances.extend((kind == ComponentExternalKind::Instance).then_some(size));
        Ok(size)
    }
}

/// The size of an imported instance.
const ARGUMENT: Amount = Amount { fixed: 0.0, per_argument: 1.0 };

impl Amount {
    /// What it comes to for the component that passes an argument of this size.
    fn given(self, argument: Self) -> Self {
        Self {
            fixed: self.fixed + self.per_argument * argument.fixed,
            per_argument: self.per_argument * argument.per_argument,
        }
    }

    fn max(self, other: Self) -> Self {
        Self {
            fixed: self.fixed.max(other.fixed),
            per_argument: self.per_argument.max(other.per_argument),
        }
    }
}

impl From<f64> for Amount {
    fn from(fixed: f64) -> Self {
        Self { fixed, per_argument: 0.0 }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.fixed += other.fixed;
        self.per_argument += other.per_argument;
    }
}
