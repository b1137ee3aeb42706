//! A safe place for tests that make syscalls with random arguments.
#![expect(unsafe_code, reason = "changes the user of every thread")]

use std::path::Path;
use std::{env, ptr};

/// Runs the body of a test [alone](crate::alone), as a user who is not root, in
/// an empty folder that is removed afterwards.
pub fn unprivileged(body: impl FnOnce(&Path)) {
    const NOBODY: u32 = 65534;
    crate::alone(|| {
        if rustix::process::geteuid().is_root() {
            // SAFETY: these take no pointers but a null one to an empty list.
            let failed = unsafe {
                libc::setgroups(0, ptr::null()) | libc::setgid(NOBODY) | libc::setuid(NOBODY)
            };
            assert_eq!(failed, 0);
        }
        // `TMPDIR` may be closed to the new user.
        let scratch = tempfile::tempdir_in("/tmp").unwrap();
        env::set_current_dir(&scratch).unwrap();
        body(scratch.path());
    });
}
