//! Host functions of any integer type, without boxing their arguments.
#![expect(unsafe_code, reason = "reads the arguments where Wasmtime has put them")]

use thinwall_abi::{Kind, MAX_ARGS};
use wasmtime::{Caller, FuncType, Linker, Result, ValRaw, ValType, bail};

/// The type of a function that takes and returns only integers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Shape {
    params: usize,
    /// A bit for each parameter that is an `i64`.
    wide: u8,
    has_result: bool,
}

impl Shape {
    /// Returns the shape of `ty`, or `None` unless it takes at most [`MAX_ARGS`] integers and
    /// returns at most one. With `has_token`, the last parameter must be an `i64`, and is left out.
    pub(crate) fn of_type(ty: &FuncType, has_token: bool) -> Option<Self> {
        if has_token && !ty.params().last()?.is_i64() {
            return None;
        }
        let (params, results) = (ty.params().len() - usize::from(has_token), ty.results().len());
        let is_integer = |ty: ValType| ty.is_i32() || ty.is_i64();
        (params <= MAX_ARGS && results <= 1 && ty.params().chain(ty.results()).all(is_integer))
            .then(|| {
                let wide = ty
                    .params()
                    .take(params)
                    .enumerate()
                    .map(|(at, ty)| u8::from(ty.is_i64()) << at)
                    .sum();
                Self { params, wide, has_result: results == 1 }
            })
    }

    /// The usual type of a syscall with these parameters.
    pub(crate) const fn of_kinds(kinds: &[Kind]) -> Self {
        let mut wide = 0;
        let mut at = 0;
        while at < kinds.len() {
            wide |= (kinds[at].is_wide() as u8) << at;
            at += 1;
        }
        Self { params: kinds.len(), wide, has_result: true }
    }
}

/// The body of a host function.
pub(crate) trait Import<T: 'static>: Send + Sync + 'static {
    /// The only type that this import can be defined at, if there is one. A type that is known at
    /// compile time makes the call faster.
    const SHAPE: Option<Shape> = None;

    /// Runs the import. `args` are sign-extended, with zeroes for any that are absent. The result
    /// is cut to the declared width, or dropped. `token` is the calling Wasm layer's, or else 0.
    fn call(
        &self,
        caller: &mut Caller<'_, T>,
        args: &mut [i64; MAX_ARGS],
        token: i64,
    ) -> Result<i64>;
}

/// An import as a module declares it.
pub(crate) struct Declaration<'a> {
    pub(crate) module: &'a str,
    pub(crate) name: &'a str,
    pub(crate) ty: FuncType,
    /// Whether a Wasm layer declares the import. The last parameter is then that layer's token.
    pub(crate) has_token: bool,
}

impl Declaration<'_> {
    pub(crate) fn shape(&self) -> Option<Shape> {
        Shape::of_type(&self.ty, self.has_token)
    }

    /// Defines the import in `linker`, at its declared type, with `import` as its body.
    pub(crate) fn define<T: 'static, I: Import<T>>(
        self,
        linker: &mut Linker<T>,
        import: I,
    ) -> Result<()> {
        let Self { module, name, ty, has_token } = self;
        let Some(declared) = Shape::of_type(&ty, has_token) else {
            bail!(
                "the import {module}.{name} has type {ty}, but must take at most {MAX_ARGS} integers \
             and return at most one"
            );
        };
        assert!(I::SHAPE.is_none_or(|shape| shape == declared));

        // SAFETY: Wasmtime initialises one slot for each parameter, which is read at
        // its declared width. An integer result is read from the slot's low bytes.
        unsafe {
            linker.func_new_unchecked(module, name, ty, move |mut caller, slots| {
                let Shape { params, wide, has_result } = I::SHAPE.unwrap_or(declared);
                let mut args = [0; MAX_ARGS];
                for (at, (arg, slot)) in args.iter_mut().zip(&slots[..params]).enumerate() {
                    let value = slot.assume_init_ref();
                    *arg =
                        if wide >> at & 1 == 1 { value.get_i64() } else { value.get_i32().into() };
                }
                let token = if has_token { slots[params].assume_init_ref().get_i64() } else { 0 };
                let result = import.call(&mut caller, &mut args, token)?;
                if has_result {
                    slots[0].write(ValRaw::i64(result));
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
