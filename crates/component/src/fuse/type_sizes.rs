//! How many nodes a component's types have when they are written out.

use std::collections::HashMap;

use wasmparser::component_types::{
    ComponentAnyTypeId, ComponentDefinedType, ComponentEntityType, ComponentValType,
};
use wasmparser::types::TypesRef;

/// What an import or an export counts for, besides its name and its type.
const ITEM: f64 = 8.0;

/// Those that have been counted.
#[derive(Default)]
pub(super) struct TypeSizes(HashMap<ComponentAnyTypeId, f64>);

impl TypeSizes {
    pub(super) fn of_entity(&mut self, types: TypesRef<'_>, entity: ComponentEntityType) -> f64 {
        match entity {
            ComponentEntityType::Func(id) => self.of(types, id.into()),
            ComponentEntityType::Instance(id) => self.of(types, id.into()),
            ComponentEntityType::Component(id) => self.of(types, id.into()),
            ComponentEntityType::Type { created, .. } => self.of(types, created),
            ComponentEntityType::Module(_) | ComponentEntityType::Value(_) => 1.0,
        }
    }

    /// The validator limits the depth of a type, and so of this recursion.
    pub(super) fn of(&mut self, types: TypesRef<'_>, id: ComponentAnyTypeId) -> f64 {
        use ComponentDefinedType as Defined;

        if let Some(&known) = self.0.get(&id) {
            return known;
        }
        let (mut values, mut entities, mut names) = (Vec::new(), Vec::new(), Vec::new());
        match id {
            ComponentAnyTypeId::Resource(_) => {}
            ComponentAnyTypeId::Func(id) => {
                names.extend(types[id].params.iter().map(|(name, _)| name));
                values.extend(types[id].params.iter().map(|(_, ty)| *ty).chain(types[id].result));
            }
            ComponentAnyTypeId::Instance(id) => entities.extend(&types[id].exports),
            ComponentAnyTypeId::Component(id) => {
                entities.extend(types[id].imports.iter().chain(&types[id].exports));
            }
            ComponentAnyTypeId::Defined(id) => match &types[id] {
                Defined::Record(record) => {
                    names.extend(record.fields.keys());
                    values.extend(record.fields.values());
                }
                Defined::Tuple(tuple) => values.extend(&tuple.types),
                Defined::Variant(variant) => {
                    names.extend(variant.cases.keys());
                    values.extend(variant.cases.values().filter_map(|case| case.ty));
                }
                Defined::Enum(cases) | Defined::Flags(cases) => names.extend(cases),
                Defined::List { element: ty, .. } | Defined::Option { ty, .. } => values.push(*ty),
                Defined::Result { ok, err, .. } => values.extend(ok.iter().chain(err)),
                _ => {}
            },
        }
        let mut nodes = 1.0 + names.into_iter().map(|name| name_size(name)).sum::<f64>();
        for value in values {
            nodes += match value {
                ComponentValType::Type(id) => self.of(types, id.into()),
                ComponentValType::Primitive(_) => 1.0,
            };
        }
        for (name, item) in entities {
            nodes += ITEM + name_size(name) + self.of_entity(types, item.ty);
        }
        self.0.insert(id, nodes);
        nodes
    }
}

fn name_size(name: &str) -> f64 {
    1.0 + name.len() as f64 / 32.0
}
