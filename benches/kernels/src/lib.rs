//! `kernels.wasm`: computations of a few milliseconds that make no syscall.
//!
//! The benchmark calls this crate natively too, so both sides run one source.
//! Most kernels belong to one of PolyBench's families, but they are written
//! from the mathematics, and their times cannot be compared with that suite's.
//!
//! A bounds check of Rust's would hide the cost of Wasm's. So every array has a
//! constant size, which lets the compiler prove each index, and the guest does
//! not link if a single check is left.
#![no_std]
#![expect(clippy::needless_range_loop, reason = "the indices are those of the formulas")]

mod blas;
mod checksum;
mod compression;
mod dynamic;
mod heap;
mod mining;
mod pointers;
mod random;
mod solvers;
mod stencils;
#[cfg(target_arch = "wasm32")]
mod wasm;

pub use heap::Heap;

/// One computation.
pub struct Kernel {
    /// What the tables call it.
    pub name: &'static str,
    /// The kind of program that it stands for.
    pub family: &'static str,
    /// Makes up its input, computes, and returns a checksum that is the same on every machine.
    pub run: fn(Heap<'_>) -> u64,
}

/// The guest's export `run` takes an index into this.
pub const KERNELS: &[Kernel] = &[
    Kernel { name: "gemm", family: "BLAS", run: blas::gemm },
    Kernel { name: "syrk", family: "BLAS", run: blas::syrk },
    Kernel { name: "atax", family: "BLAS", run: blas::atax },
    Kernel { name: "mvt", family: "BLAS", run: blas::mvt },
    Kernel { name: "lu", family: "solver", run: solvers::lu },
    Kernel { name: "ldl", family: "solver", run: solvers::ldl },
    Kernel { name: "gram-schmidt", family: "solver", run: solvers::gram_schmidt },
    Kernel { name: "jacobi-2d", family: "stencil", run: stencils::jacobi },
    Kernel { name: "seidel-2d", family: "stencil", run: stencils::seidel },
    Kernel { name: "heat-3d", family: "stencil", run: stencils::heat },
    Kernel { name: "floyd-warshall", family: "dynamic programming", run: dynamic::floyd_warshall },
    Kernel { name: "nussinov", family: "dynamic programming", run: dynamic::nussinov },
    Kernel { name: "covariance", family: "data mining", run: mining::covariance },
    Kernel { name: "k-means", family: "data mining", run: mining::k_means },
    Kernel { name: "search-tree", family: "pointer chasing", run: pointers::search_tree },
    Kernel { name: "lz77", family: "compression", run: compression::lz77 },
];

/// Ends the program without a panic, which the guest must not contain.
fn abort() -> ! {
    #[cfg(target_arch = "wasm32")]
    core::arch::wasm32::unreachable();
    #[cfg(not(target_arch = "wasm32"))]
    panic!("a kernel ran out of heap");
}
