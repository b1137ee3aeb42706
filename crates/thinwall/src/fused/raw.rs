//! Calls to and from core functions whose types are known only when the host runs.
//!
//! Wasmtime's safe way compares the types in every call. Here they are checked once to be numbers,
//! for which any bits will do.
#![expect(unsafe_code, reason = "passes Wasmtime untyped values")]

use std::mem::MaybeUninit;

use thinwall_component::values::MOST_FLAT;
use wasmtime::{
    AsContext, Caller, Func, FuncType, Linker, Result, StoreContextMut, ValRaw, ensure,
};

/// The most parameters that the canonical ABI gives a function. The last is for its result.
const MOST_PARAMS: usize = MOST_FLAT + 1;

/// The numbers of a function's parameters and results, if it has a type of the canonical ABI.
fn arity(ty: &FuncType) -> Result<(usize, usize)> {
    let (params, results) = (ty.params().len(), ty.results().len());
    let are_numbers = ty.params().chain(ty.results()).all(|ty| ty.is_num());
    ensure!(are_numbers && params <= MOST_PARAMS && results <= 1, "its core type is {ty}");
    Ok((params, results))
}

/// A function that takes only numbers, and returns at most one.
#[derive(Clone, Copy)]
pub(crate) struct RawFunc {
    func: Func,
    params: usize,
}

impl RawFunc {
    pub(crate) fn new(store: impl AsContext, func: Func) -> Result<Self> {
        Ok(Self { func, params: arity(&func.ty(store))?.0 })
    }

    /// The number of its parameters.
    pub(crate) fn params(self) -> usize {
        self.params
    }

    /// Calls it with the bits of its arguments, and returns those of its result.
    #[inline]
    pub(crate) fn call<T>(self, store: &mut StoreContextMut<'_, T>, args: &[u64]) -> Result<u64> {
        ensure!(args.len() == self.params, "a core function does not match its WIT type");
        let mut values = [ValRaw::u64(0); MOST_PARAMS];
        values.iter_mut().zip(args).for_each(|(value, &bits)| *value = ValRaw::u64(bits));
        // SAFETY: there is room for all the parameters and results, which are numbers. A `ValRaw` is
        // little-endian, so a `u64` also sets the narrower ones. Wasmtime checks the store.
        unsafe { self.func.call_unchecked(store, &raw mut values[..]) }?;
        Ok(values[0].get_u64())
    }
}

/// Defines an import of type `ty`, which has to have the `expected` numbers of parameters and
/// results. `body` gets the bits of the arguments, and returns those of the result.
pub(crate) fn define<T: 'static>(
    linker: &mut Linker<T>,
    (module, name): (&str, &str),
    ty: FuncType,
    expected: (usize, usize),
    body: impl Fn(Caller<'_, T>, &[u64]) -> Result<u64> + Send + Sync + 'static,
) -> Result<()> {
    let (params, results) = arity(&ty)?;
    ensure!((params, results) == expected, "its core type, {ty}, does not match its WIT type");
    let are_wide: Vec<_> = ty.params().map(|ty| ty.is_i64() || ty.is_f64()).collect();
    let call = move |caller: Caller<'_, T>, values: &mut [MaybeUninit<ValRaw>]| {
        let mut args = [0; MOST_PARAMS];
        for ((arg, value), &is_wide) in args.iter_mut().zip(&*values).zip(&are_wide) {
            // SAFETY: Wasmtime has written each parameter, of which only its own width is read.
            let value = unsafe { value.assume_init_ref() };
            *arg = if is_wide { value.get_u64() } else { value.get_u32().into() };
        }
        let result = body(caller, &args[..params])?;
        values[..results].fill(MaybeUninit::new(ValRaw::u64(result)));
        Ok(())
    };
    // SAFETY: `call` reads the parameters of `ty`, and writes its result, which is a number.
    unsafe { linker.func_new_unchecked(module, name, ty, call) }.map(drop)
}
