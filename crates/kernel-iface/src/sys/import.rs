//! Host functions of any integer type, without boxing their arguments.

use thinwall_abi::MAX_ARGS;
use wasmtime::{Caller, FuncType, Linker, Result, ValRaw, ValType, bail};

/// Defines an import of type `ty`.
///
/// `f` gets the arguments sign-extended, with zeroes for any that are absent.
/// Its result is cut to the declared width, or dropped.
pub(crate) fn define<T: 'static>(
    linker: &mut Linker<T>,
    (module, name): (&str, &str),
    ty: FuncType,
    f: impl Fn(&mut Caller<'_, T>, &[i64; MAX_ARGS]) -> Result<i64> + Send + Sync + 'static,
) -> Result<()> {
    let is_integer = |ty: ValType| ty.is_i32() || ty.is_i64();
    let (count, has_result) = (ty.params().len(), ty.results().len() == 1);
    if count > MAX_ARGS
        || ty.results().len() > 1
        || !ty.params().chain(ty.results()).all(is_integer)
    {
        bail!(
            "the import {module}.{} has type {ty}, but must take at most {MAX_ARGS} integers \
             and return at most one",
            name.escape_debug()
        );
    }
    let wide = ty.params().enumerate().fold(0, |wide, (at, ty)| wide | u8::from(ty.is_i64()) << at);

    // SAFETY: Wasmtime initialises one slot for each parameter, which is read at
    // its declared width. An integer result is read from the slot's low bytes.
    unsafe {
        linker.func_new_unchecked(module, name, ty, move |mut caller, slots| {
            let mut args = [0; MAX_ARGS];
            for (at, (arg, slot)) in args.iter_mut().zip(&slots[..count]).enumerate() {
                let value = slot.assume_init_ref();
                *arg = if wide >> at & 1 == 1 { value.get_i64() } else { value.get_i32().into() };
            }
            let result = f(&mut caller, &args)?;
            if has_result {
                slots[0].write(ValRaw::i64(result));
            }
            Ok(())
        })?;
    }
    Ok(())
}
