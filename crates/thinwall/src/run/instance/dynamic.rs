//! Calls whose types are known only when the host runs.

use wasmtime::{AsContextMut, Func, StoreContextMut, Val, ValType};

use super::{Instance, InstanceCore};
use crate::Error;
use crate::host::{StoreData, exports};

/// An export with arguments that fit its type.
pub(super) struct DynamicCall<'a> {
    function: Func,
    args: &'a [Val],
    results: usize,
}

impl<'a> DynamicCall<'a> {
    /// Checks a call before any of the guest's code runs, so that a mistake does not end the guest.
    pub(super) fn new(
        mut store: StoreContextMut<'_, StoreData>,
        name: &str,
        args: &'a [Val],
    ) -> Result<Self, Error> {
        let function = exports::function(&mut store, name)?;
        let ty = function.ty(&store);
        let refuse =
            |but: &str| Err(Error::call(name, format_args!("its type is {ty}, but {but}")));
        if ty.params().chain(ty.results()).any(|ty| ty.is_ref()) {
            return refuse("only numbers and vectors can be passed");
        }
        let fits =
            |(arg, param): (&Val, ValType)| type_of(arg).is_some_and(|it| it.matches(&param));
        if args.len() != ty.params().len() || !args.iter().zip(ty.params()).all(fits) {
            let name = |arg| type_of(arg).map_or_else(|| "ref".into(), |ty| ty.to_string());
            let given = Vec::from_iter(args.iter().map(name)).join(", ");
            return refuse(&format!("the arguments are ({given})"));
        }
        Ok(Self { function, args, results: ty.results().len() })
    }

    pub(super) fn run(self, store: StoreContextMut<'_, StoreData>) -> wasmtime::Result<Vec<Val>> {
        let mut results = vec![Val::I32(0); self.results];
        self.function.call(store, self.args, &mut results).map(|()| results)
    }
}

/// The type of a number or a vector. A reference belongs to a store, which the embedder never sees.
fn type_of(value: &Val) -> Option<ValType> {
    Some(match value {
        Val::I32(_) => ValType::I32,
        Val::I64(_) => ValType::I64,
        Val::F32(_) => ValType::F32,
        Val::F64(_) => ValType::F64,
        Val::V128(_) => ValType::V128,
        _ => return None,
    })
}

impl InstanceCore {
    pub(crate) fn call_dynamic(&mut self, name: &str, args: &[Val]) -> Result<Vec<Val>, Error> {
        self.check_alive()?;
        let call = DynamicCall::new(self.store.as_context_mut(), name, args)?;
        self.run(false, |store| call.run(store))
    }
}

impl<S: Send + 'static> Instance<S> {
    /// As [`call`](Self::call), for a function whose type you learn only from
    /// [`Program::exports`](crate::Program::exports). It can take and return numbers and vectors.
    ///
    /// ```
    /// use thinwall::wasmtime::Val;
    ///
    /// let program = thinwall::Runtime::new()?.load_bytes(r#"(module
    ///     (func (export "widen") (param i32) (result i64) (i64.extend_i32_s (local.get 0))))"#)?;
    ///
    /// let results = program.command().instantiate()?.call_dynamic("widen", &[Val::I32(-7)])?;
    /// assert_eq!(results[0].i64(), Some(-7));
    /// # Ok::<(), thinwall::Error>(())
    /// ```
    pub fn call_dynamic(&mut self, name: &str, args: &[Val]) -> Result<Vec<Val>, Error> {
        self.core.get_mut().for_blocking_call(name)?.call_dynamic(name, args)
    }
}
