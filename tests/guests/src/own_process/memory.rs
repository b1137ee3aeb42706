//! What `fork`, `execve` and `exit` do to a process's memory, and locking all of it.

use super::attributes::drop_privileges;
use super::*;
use crate::memory::pages::*;

pub(crate) fn inherited_mappings() {
    let start = lettered(4);
    check!(madvise(start, 3 * PAGE, MADV_DONTFORK));
    check!(madvise(start + PAGE, 2 * PAGE, MADV_DOFORK));
    check!(madvise(start + 2 * PAGE, 2 * PAGE, MADV_WIPEONFORK));
    check!(madvise(start + 3 * PAGE, PAGE, MADV_KEEPONFORK));
    check!(madvise(map_file(lettered_file(1), 1, MAP_SHARED), PAGE, MADV_WIPEONFORK));
    check!(madvise(lettered_before_hole(1, 1), 2 * PAGE, MADV_DONTFORK));
    let id = child(|| {
        fact!(survey::<4>(start));
        let flags = ANONYMOUS | MAP_FIXED_NOREPLACE;
        check!(mmap(start, PAGE, READ_WRITE, flags, -1, 0), |at| (at == start, byte(at)));
        0
    });
    fact!((status_of(id, 0), survey::<4>(start)));
}

pub(crate) fn locking_all() {
    // Locked pages cannot be discarded.
    let is_locked = |page| sys!(madvise(page, PAGE, MADV_DONTNEED)) < 0;
    let old = pages(1, READ_WRITE);
    drop_privileges();
    check!(mlockall(0));
    check!(mlockall(MCL_ONFAULT));
    check!(mlockall(MCL_FUTURE), (is_locked(old), is_locked(pages(1, READ_WRITE))));
    fact!(status_of(child(|| is_locked(pages(1, READ_WRITE)).into()), 0));
    check!(mlockall(MCL_CURRENT), (is_locked(old), is_locked(pages(1, READ_WRITE))));
    check!(munlockall(), is_locked(old));

    must(sys!(setrlimit(RLIMIT_MEMLOCK, &[4 * PAGE; 2])));
    check!(mlockall(MCL_CURRENT));
    check!(mmap(NULL, 5 * PAGE, READ_WRITE, ANONYMOUS | MAP_LOCKED, -1, 0));
    must(sys!(setrlimit(RLIMIT_MEMLOCK, &[0_i64; 2])));
    check!(mlockall(MCL_CURRENT));
    check!(mmap(NULL, PAGE, READ_WRITE, ANONYMOUS | MAP_LOCKED, -1, 0));
}

/// Copies a value to `address`, or from there.
fn copy<T>(from: impl thinwall_guest_rt::Arg, to: impl thinwall_guest_rt::Arg) {
    let [reader, writer] = pipe();
    must(sys!(write(writer, from, size_of::<T>())));
    must(sys!(read(reader, to, size_of::<T>())));
    close_all([reader, writer]);
}

pub(crate) fn robust_mutexes() {
    const WAITERS: i32 = i32::MIN;
    const EAGAIN: i64 = 11;

    let shared = must(sys!(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)));
    // Each futex lies 16 bytes before its entry. The second is another thread's.
    let futexes = [0, 32, 64].map(|offset| shared + offset);
    let entries = futexes.map(|futex| pointer(futex + 16));
    let args = [pointer(c"true"), 0];
    let endings: [&dyn Fn() -> i64; 3] =
        [&|| sys!(exit_group(0)), &|| sys!(exit(0)), &|| sys!(execve(c"/bin/true", &args, NULL))];
    for ending in endings {
        let [reader, writer] = pipe();
        let id = child(|| {
            let head = [entries[0], 16_usize.wrapping_neg(), entries[2]];
            copy::<usize>(&entries[1], entries[0]);
            copy::<usize>(&pointer(&head), entries[1]);
            let own = int(own_thread());
            for (futex, value) in futexes.into_iter().zip([own | WAITERS, NO_PROCESS >> 1, own]) {
                copy::<i32>(&value, futex);
            }
            must(sys!(set_robust_list(&head, size_of_val(&head))));
            must(sys!(write(writer, b"!", 1)));
            sys!(nanosleep(&[0, 20_000_000_i64], NULL));
            ending()
        });
        wait_for(reader, POLLIN);
        let waited = sys!(futex(shared, FUTEX_WAIT, int(id) | WAITERS, &[10_i64, 0], NULL, 0));
        fact!((waited == 0 || waited == -EAGAIN, status_of(id, 0)));
        let values = futexes.map(|futex| {
            let mut value = 0;
            copy::<i32>(futex, &mut value);
            value & !WAITERS
        });
        fact!(values);
    }
}
