//! The OCI runtime. It is in this package so that it is installed beside `thinwall`, which it calls.

fn main() -> std::process::ExitCode {
    thinwall_oci::main()
}
