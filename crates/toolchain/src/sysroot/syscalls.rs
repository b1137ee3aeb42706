//! Generates the C library's `syscall_table.h`, which `port/arch/syscall_arch.h` describes.

use thinwall_abi::{Kind, Layout, Support, Syscall};

pub(super) fn table() -> String {
    // The table also has calls that are newer than musl.
    let guarded = |&syscall| format!("#ifdef __NR_{syscall}\n{}\n#endif\n", row(syscall));
    Syscall::ALL.iter().map(guarded).collect()
}

fn row(syscall: Syscall) -> String {
    if let Support::Refused(errno, _) = syscall.support() {
        return format!("REFUSED({syscall}, {})", errno.number());
    }
    let list = |empty: &str, item: &dyn Fn(usize, Kind, &str) -> String| {
        let params = syscall.kinds().iter().zip(syscall.param_names()).enumerate();
        let items: Vec<_> = params.map(|(at, (&kind, name))| item(at, kind, name)).collect();
        if items.is_empty() { empty.into() } else { items.join(", ") }
    };
    let types = list("void", &|_, kind, _| if kind.is_wide() { "long long" } else { "int" }.into());
    let arguments = list("", &|at, kind, _| argument(syscall, at, kind));
    let reads =
        list("0", &|at, kind, name| format!("a{at} = va_arg(list, {})", c_type(kind, name)));
    format!(
        "#ifndef __call_{syscall}\n#define __call_{syscall} __import_{syscall}\n#endif\n\
         SYSCALL({syscall}, ({types}), ({arguments}), ({reads}))"
    )
}

/// What the import is given for the argument at this position.
fn argument(syscall: Syscall, at: usize, kind: Kind) -> String {
    let next = syscall.param_names().get(at + 1);
    match kind {
        Kind::In(Layout::Timespec) => format!("__times_in(a{at}, 1)"),
        Kind::In(Layout::TimespecPair) => format!("__times_in(a{at}, 2)"),
        Kind::InOut(Layout::Timespec) => format!("__widen_time(a{at})"),
        // It is an `int` or a pointer, which musl may have read as a `long` of 8 bytes.
        Kind::WideByCommand => format!("(unsigned)a{at}"),
        // musl passes this offset in halves, and a 64-bit Linux reads only the first.
        Kind::Long if next == Some(&"offset_high") => format!("a{at} | a{} << 32", at + 1),
        _ => format!("a{at}"),
    }
}

/// The type in which a caller of `syscall` passes an argument.
fn c_type(kind: Kind, name: &str) -> &'static str {
    match kind {
        // An `off_t` or a `dev_t`.
        Kind::Long if matches!(name, "offset" | "len" | "length" | "nbytes" | "dev") => "long long",
        _ if kind.is_wide() => "long",
        _ => "int",
    }
}
