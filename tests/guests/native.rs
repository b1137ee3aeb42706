//! The oracle as a Linux program.
//!
//! It is a target of `thinwall-tests`, because Cargo gives a test the binaries
//! of its own package only.

use thinwall_guest_rt::{start, sys};

fn main() {
    // Leave the terminal and the process group of whoever runs the tests.
    sys!(setsid());
    start(thinwall_test_guests::main)
}
