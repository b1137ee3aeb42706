//! Reads and sets an instance's memories, globals and tables, through the exports that a pass adds.

use std::collections::HashMap;

use thinwall_rewrite::snapshot::{GLOBALS_IN_GROUP, Table, Value, Variables};
use wasmtime::error::Context;
use wasmtime::{
    AsContextMut, Extern, Func, Instance, Memory, Ref, Result, Store, StoreContextMut, Val,
    ValType, bail,
};

use crate::memory::Prepared;
use crate::rewrite::reserved;

/// The state of one instance.
pub(crate) struct InstanceState<'a, T: 'static> {
    pub(crate) store: StoreContextMut<'a, T>,
    pub(crate) instance: Instance,
}

/// A new instance of a module, none of whose code runs.
pub(crate) struct Blank(Store<()>, Instance);

impl Blank {
    pub(crate) fn new(prepared: &Prepared) -> Result<Self> {
        let module = prepared.module();
        let mut store = Store::new(module.engine(), ());
        let traps = module.imports().filter_map(|import| import.ty().func().cloned());
        let traps = traps.map(|ty| Func::new(&mut store, ty, |_, _, _| bail!("no import")));
        let imports = Vec::from_iter(traps.map(Extern::from));
        let instance =
            prepared.instantiate_unpooled(|| Instance::new(&mut store, module, &imports))?;
        Ok(Self(store, instance))
    }

    pub(crate) fn state(&mut self) -> InstanceState<'_, ()> {
        InstanceState { store: self.0.as_context_mut(), instance: self.1 }
    }
}

impl<T> InstanceState<'_, T> {
    /// The exports whose names `name` makes of 0, 1 and so on.
    fn numbered<E>(&mut self, name: fn(u32) -> String, kind: fn(Extern) -> Option<E>) -> Vec<E> {
        (0..).map_while(|it| kind(self.instance.get_export(&mut self.store, &name(it))?)).collect()
    }

    fn memories(&mut self) -> Vec<Memory> {
        self.numbered(reserved::memory, Extern::into_memory)
    }

    pub(crate) fn bytes(&mut self) -> Vec<&[u8]> {
        self.memories().iter().map(|memory| memory.data(&self.store)).collect()
    }

    /// Its globals, and how its tables differ from those of a `blank` instance.
    pub(crate) fn variables(&mut self, blank: &mut Blank) -> Result<Variables> {
        let numbers = self.function_numbers();
        let mut globals = Vec::new();
        for get in self.numbered(reserved::get_globals, Extern::into_func) {
            let mut values = vec![Val::I32(0); get.ty(&self.store).results().len()];
            get.call(&mut self.store, &[], &mut values)?;
            for value in values {
                globals.push(self.bits(value, &numbers)?);
            }
        }
        let table = |(slots, old): (Vec<Value>, Vec<Value>)| {
            let changes = (0..).zip(slots.iter().copied());
            let changes =
                changes.filter(|(at, slot)| old.get(*at as usize) != Some(slot)).collect();
            Ok(Table { size: slots.len().try_into()?, changes })
        };
        let mut blank = blank.state();
        let blank_numbers = blank.function_numbers();
        let tables =
            self.tables(&numbers)?.into_iter().zip(blank.tables(&blank_numbers)?).map(table);
        Ok(Variables { globals, tables: tables.collect::<Result<_>>()? })
    }

    /// The slots of each table that can change.
    fn tables(&mut self, numbers: &HashMap<usize, Value>) -> Result<Vec<Vec<Value>>> {
        let tables = self.numbered(reserved::table, Extern::into_table);
        let slots = |table: wasmtime::Table| {
            let slots = Vec::from_iter((0..).map_while(|at| table.get(&mut self.store, at)));
            slots.into_iter().map(|slot| self.bits(slot.into(), numbers)).collect()
        };
        tables.into_iter().map(slots).collect()
    }

    /// The [`Value`] of each function that a reference can name, by its address.
    fn function_numbers(&mut self) -> HashMap<usize, Value> {
        let table = self.instance.get_table(&mut self.store, reserved::FUNCTIONS);
        let addresses = (0..).map_while(|at| {
            let function = *table?.get(&mut self.store, at)?.as_func()??;
            Some(function.to_raw(&mut self.store).addr())
        });
        addresses.zip(1..).collect()
    }

    fn bits(&mut self, value: Val, numbers: &HashMap<usize, Value>) -> Result<Value> {
        Ok(match value {
            Val::I32(number) => number.cast_unsigned().into(),
            Val::I64(number) => number.cast_unsigned().into(),
            Val::F32(bits) => bits.into(),
            Val::F64(bits) => bits.into(),
            Val::V128(vector) => vector.into(),
            Val::FuncRef(Some(function)) => *numbers
                .get(&function.to_raw(&mut self.store).addr())
                .context("it keeps a reference to a function of the host's")?,
            _ if value.ref_().is_some_and(|reference| reference.is_null()) => 0,
            _ => bail!(
                "a global or a table holds a reference to something other than a function, which \
                 cannot be copied; have it clear that first"
            ),
        })
    }

    #[expect(clippy::cast_possible_truncation, reason = "a narrow value has only the low bits")]
    fn value(&mut self, ty: &ValType, bits: Value) -> Result<Val> {
        Ok(match ty {
            ValType::I32 => Val::I32(bits as i32),
            ValType::I64 => Val::I64(bits as i64),
            ValType::F32 => Val::F32(bits as u32),
            ValType::F64 => Val::F64(bits as u64),
            ValType::V128 => Val::V128(bits.into()),
            ValType::Ref(ty) if bits == 0 => Ref::null(ty.heap_type()).into(),
            ValType::Ref(_) => {
                let table = self.instance.get_table(&mut self.store, reserved::FUNCTIONS);
                let function = table.and_then(|it| it.get(&mut self.store, bits as u64 - 1));
                function.context("it has no such function")?.into()
            }
        })
    }

    /// Gives a new instance the [`variables`](Self::variables) of another.
    pub(crate) fn set_variables(
        &mut self,
        Variables { globals, tables }: &Variables,
    ) -> Result<()> {
        for (number, group) in (0..).zip(globals.chunks(GLOBALS_IN_GROUP)) {
            let set = self.instance.get_func(&mut self.store, &reserved::set_globals(number));
            let set = set.context("it has no such globals")?;
            let ty = set.ty(&self.store);
            let values = ty.params().zip(group).map(|(ty, bits)| self.value(&ty, *bits));
            let values = values.collect::<Result<Vec<_>>>()?;
            set.call(&mut self.store, &values, &mut [])?;
        }
        for (number, Table { size, changes }) in (0..).zip(tables) {
            let table = self.instance.get_table(&mut self.store, &reserved::table(number));
            let table = table.context("it has no such table")?;
            let ty = table.ty(&self.store).element().clone().into();
            for &(at, bits) in changes {
                let slot = self.value(&ty, bits)?.ref_().context("a table holds references")?;
                match table.size(&self.store) {
                    len if u64::from(at) < len => table.set(&mut self.store, at.into(), slot)?,
                    len => _ = table.grow(&mut self.store, u64::from(*size) - len, slot)?,
                }
            }
        }
        Ok(())
    }
}
