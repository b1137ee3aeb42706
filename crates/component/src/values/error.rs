//! Why a value cannot be passed, and where in it the trouble is.

use std::fmt::{self, Display};

use super::layout::{Kind, Layout};
use crate::world::{Function, TypeId, World, shorten};

/// The most bytes that a message has of a name, a type or a value, all of which a guest chooses.
const LONGEST: usize = 160;

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a value cannot be passed.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Inner>);

#[derive(Debug)]
struct Inner {
    message: String,
    is_trap: bool,
    /// The type of the innermost value at fault.
    ty: Option<TypeId>,
    /// The way to that value, such as `.tags[2]`.
    path: String,
}

impl Error {
    /// An error after which the guest cannot go on.
    #[cold]
    pub fn trap(message: impl Display) -> Self {
        Self::mismatch(message).into_trap()
    }

    /// An error in the embedder's value or type, of which the guest has noticed nothing.
    #[cold]
    pub(super) fn mismatch(message: impl Display) -> Self {
        let message = shorten(message, LONGEST);
        Self(Box::new(Inner { message, is_trap: false, ty: None, path: String::new() }))
    }

    /// Whether the guest has to end.
    pub fn is_trap(&self) -> bool {
        self.0.is_trap
    }

    pub(super) fn into_trap(mut self) -> Self {
        self.0.is_trap = true;
        self
    }

    /// Notes the type of the value at fault, unless one inside it has been noted.
    #[cold]
    pub(super) fn in_type(mut self, layout: &Layout) -> Self {
        if self.0.path.is_empty() {
            self.0.ty = self.0.ty.or(layout.ty);
        }
        self
    }

    /// Notes that the fault is in this item, field or case of a value.
    #[cold]
    pub(super) fn in_part(self, whole: &Layout, index: usize) -> Self {
        let part = &whole.parts[if whole.kind == Kind::List { 0 } else { index }];
        let step = match whole.kind {
            Kind::List => format!("[{index}]"),
            Kind::Tuple => format!(".{index}"),
            Kind::Option => String::new(),
            _ => format!(".{}", shorten(&part.name, LONGEST)),
        };
        let mut error = self.in_type(&part.layout);
        error.0.path.insert_str(0, &step);
        error
    }

    /// Completes the message of an error in a function's parameters.
    #[cold]
    pub(super) fn in_params(self, world: &World, function: &Function) -> Self {
        let subject = match self.0.path.strip_prefix('.') {
            Some(path) => format!("the parameter `{path}`"),
            None => {
                let wit = shorten(world.signature(function), LONGEST);
                let advice = if function.params.len() == 1 { ", as in `(x,)`" } else { "" };
                return self.explained(format_args!("`{wit}` takes a tuple{advice}"));
            }
        };
        self.about(&subject, world)
    }

    /// Completes the message of an error in a function's result.
    #[cold]
    pub(super) fn in_result(self, world: &World, result: &Layout) -> Self {
        let subject = format!("`result{}`", self.0.path);
        self.in_type(result).about(&subject, world)
    }

    fn about(self, subject: &str, world: &World) -> Self {
        let wit = self.0.ty.map(|ty| format!("`{}`", shorten(world.wit(ty), LONGEST)));
        self.explained(format_args!("{subject} is {} in WIT", wit.as_deref().unwrap_or("empty")))
    }

    fn explained(mut self, context: fmt::Arguments<'_>) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }
}

impl serde::ser::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::mismatch(message)
    }
}

impl serde::de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::mismatch(message)
    }

    fn invalid_type(_: serde::de::Unexpected<'_>, expected: &dyn serde::de::Expected) -> Self {
        Self::mismatch(format_args!("the Rust type expects {expected}"))
    }
}
