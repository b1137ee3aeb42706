//! Why a module was refused.

/// A module that cannot be rewritten.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] Cause);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("it is a component, where a core module is needed")]
    Component,
    #[error("it is cut off or damaged: a part of it does not end within its {0} bytes")]
    CutOff(usize),
    #[error("one of its functions nests more than {0} {1}")]
    Nesting(usize, &'static str),
    #[error("it defines more than {0} memories")]
    Memories(u32),
    #[error("it defines more than {0} globals that are mutable or computed")]
    Globals(u32),
    #[error(
        "its tables and constant arrays start with more than {0} elements, which would take too \
         long to instantiate; make them in code instead"
    )]
    Elements(u64),
    #[error(
        "its data is scattered over more than {0} parts of memory, which would take too long to \
         instantiate; place its segments together"
    )]
    Scattered(usize),
    #[error("it uses the name {0:?}, which is reserved for Thinwall")]
    Reserved(String),
    #[error("its use of setjmp is not supported: {0}")]
    Setjmp(String),
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self(Cause::Invalid(cause.to_string()))
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Converts the errors of the parser, which stay out of the public API.
pub(crate) trait OrInvalid<T> {
    fn or_invalid(self) -> Result<T>;
}

impl<T> OrInvalid<T> for wasmparser::Result<T> {
    fn or_invalid(self) -> Result<T> {
        self.map_err(Error::invalid)
    }
}
