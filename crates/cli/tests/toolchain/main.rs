//! `thinwall cc` and its kin.

mod compiler_tools;
mod native_builds;
mod project;
