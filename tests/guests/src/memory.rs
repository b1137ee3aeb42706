//! Mappings. Their addresses vary, so a case shows what is at them instead.

pub(crate) mod pages;

use self::pages::*;

use crate::fixtures::*;
use crate::linux::*;

const MEBIBYTE: i64 = 1 << 20;

pub(crate) fn anonymous() {
    let first = check!(mmap(NULL, 1, READ_WRITE, ANONYMOUS, -1, 0), |at| (at % PAGE, byte(at)));
    fact!((store(first + PAGE - 1, b'z'), byte(first + PAGE - 1)));
    check!(mmap(NULL, PAGE + 1, READ_WRITE, ANONYMOUS, -1, 0), |at| {
        (at % PAGE, byte(at + 2 * PAGE - 1), at > first || at + 2 * PAGE <= first)
    });
    check!(mmap(NULL, PAGE, PROT_READ, ANONYMOUS, -1, 0), |at| byte(at));
    check!(mmap(NULL, PAGE, PROT_NONE, ANONYMOUS, -1, 0), |at| byte(at));
    check!(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), |at| byte(at));
    // The descriptor and the offset are ignored, and so are flags that Linux does not know.
    check!(mmap(NULL, PAGE, READ_WRITE, ANONYMOUS, CLOSED, PAGE), |at| byte(at));
    check!(mmap(NULL, PAGE, READ_WRITE, ANONYMOUS | 0x200_0000, -1, 0), |at| byte(at));
    for flag in [MAP_NORESERVE, MAP_POPULATE, MAP_STACK, MAP_DENYWRITE, MAP_32BIT] {
        check!(mmap(NULL, PAGE, READ_WRITE, ANONYMOUS | flag, -1, 0), |at| (flag, byte(at)));
    }

    // A hint never costs an existing mapping its place.
    let taken = lettered(1);
    check!(mmap(taken, PAGE, READ_WRITE, ANONYMOUS, -1, 0), |at| (at == taken, byte(taken)));
    check!(mmap(taken + 1, PAGE, READ_WRITE, ANONYMOUS, -1, 0), |at| (at % PAGE, byte(taken)));
    check!(mmap(WILD, PAGE, READ_WRITE, ANONYMOUS, -1, 0), |at| byte(at));

    // In all this is more than a guest's address space, so ranges are used again, and cleared.
    let size = 256 * MEBIBYTE;
    for _ in 0..20 {
        let at = check!(mmap(NULL, size, READ_WRITE, ANONYMOUS | MAP_NORESERVE, -1, 0), |at| {
            (byte(at + size - 1), store(at + size - 1, b'z'))
        });
        pages(1, READ_WRITE);
        must(sys!(munmap(must(at), size)));
    }
}

pub(crate) fn fixed() {
    const FIXED: i32 = ANONYMOUS | MAP_FIXED;
    const NO_REPLACE: i32 = ANONYMOUS | MAP_FIXED_NOREPLACE;

    let start = lettered(4);
    check!(mmap(start + PAGE, 1, PROT_READ, FIXED, -1, 0), |at| (at - start, survey::<4>(start)));
    check!(mmap(start + 1, PAGE, PROT_READ, FIXED, -1, 0));
    check!(mmap(start, PAGE, PROT_READ, NO_REPLACE, -1, 0));
    check!(mmap(WILD, 1 << 20, PROT_READ, FIXED, -1, 0));
    must(sys!(munmap(start + PAGE, 2 * PAGE)));
    check!(mmap(start + PAGE, 3 * PAGE, PROT_READ, NO_REPLACE, -1, 0));
    check!(mmap(start + PAGE, PAGE, READ_WRITE, NO_REPLACE, -1, 0), |at| {
        (at - start, survey::<4>(start))
    });

    let fd = lettered_file(3);
    check!(mmap(start + PAGE, 2 * PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, fd, PAGE), |at| {
        (at - start, survey::<4>(start))
    });
    // A call that is turned down leaves the old mapping as it was.
    check!(mmap(start, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, CLOSED, 0));
    check!(mmap(start, PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, reopen(c"file", O_RDONLY), 0));
    check!(mmap(start, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, pipe()[0], 0));
    fact!(survey::<4>(start));
}

pub(crate) fn bad_mappings() {
    let fd = lettered_file(1);
    check!(mmap(NULL, 0, PROT_READ, ANONYMOUS, -1, 0));
    check!(mmap(NULL, usize::MAX, PROT_READ, ANONYMOUS, -1, 0));
    check!(mmap(NULL, WILD, PROT_NONE, ANONYMOUS, -1, 0));
    check!(mmap(NULL, PAGE, PROT_READ, MAP_ANONYMOUS, -1, 0));
    check!(mmap(NULL, PAGE, PROT_READ, ANONYMOUS, -1, 1));
    check!(mmap(NULL, PAGE, PROT_READ, 0, fd, 0));
    check!(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 1));
    check!(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, -PAGE));
    check!(mmap(NULL, PAGE, PROT_READ, MAP_SHARED_VALIDATE | 0x200_0000, fd, 0));
    check!(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, -1, 0));
    check!(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, CLOSED, 0));
    check!(mmap(NULL, 0, PROT_READ, MAP_PRIVATE, CLOSED, 0));
    check!(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, reopen(c"file", O_WRONLY), 0));
    check!(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, reopen(c"file", O_RDONLY), 0));
    check!(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, reopen(c"file", O_PATH), 0));
    check!(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, directory(c"dir"), 0));
    check!(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, pipe()[0], 0));
}

pub(crate) fn private_files() {
    let fd = lettered_file(3);
    // The rest of the file's last page reads as zeros, and the page after it faults.
    let start = check!(mmap(NULL, 4 * PAGE, READ_WRITE, MAP_PRIVATE, fd, 0), |at| {
        (survey::<4>(at), load(at + 2 * PAGE + 1))
    });
    fact!((store(start, b'x'), byte(start), file_byte(fd, 0)));
    check!(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, PAGE), |at| byte(at));

    let reader = reopen(c"file", O_RDONLY);
    let copy = check!(mmap(NULL, PAGE, READ_WRITE, MAP_PRIVATE, reader, 0), |at| byte(at));
    must(sys!(close(reader)));
    fact!((store(copy, b'y'), byte(copy), byte(start)));

    must(sys!(pwrite64(fd, b"Z", 1, 1_i64 << 32)));
    check!(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 1_i64 << 32), |at| byte(at));
    check!(mmap(NULL, PAGE, READ_WRITE, MAP_PRIVATE, reopen(c"/dev/zero", O_RDWR), 0), |at| {
        byte(at)
    });
}

pub(crate) fn shared_files() {
    let fd = lettered_file(3);
    let start = check!(mmap(NULL, 3 * PAGE, READ_WRITE, MAP_SHARED, fd, 0), |at| survey::<3>(at));
    let view = check!(mmap(NULL, PAGE, PROT_READ, MAP_SHARED_VALIDATE, fd, PAGE), |at| byte(at));
    fact!((store(start + PAGE, b'x'), byte(view), file_byte(fd, PAGE)));
    check!(pwrite64(fd, b"y", 1, PAGE), (byte(start + PAGE), byte(view)));

    // A page that has lost its part of the file is a bad pointer, for every kind of argument.
    check!(ftruncate(fd, PAGE), (survey::<3>(start), byte(view)));
    let lost = start + PAGE;
    check!(write(pipe()[1], lost, 1));
    check!(writev(fd, lost, 1));
    check!(open(lost, O_RDONLY, 0));
    check!(fstat(fd, lost));
    check!(pipe(lost));
    check!(poll(lost, 1, 0));
    check!(clock_gettime(CLOCK_MONOTONIC, lost));
    check!(rt_sigprocmask(SIG_BLOCK, lost, NULL, 8));
    check!(ftruncate(fd, 2 * PAGE), survey::<3>(start));

    store(start, b'z');
    check!(munmap(start, 3 * PAGE), file_byte(fd, 0));
    // What takes the mapping's place has nothing to do with the file.
    check!(mmap(start, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0), |at| {
        (byte(at), store(at, b'w'), file_byte(fd, 0))
    });
}

pub(crate) fn protecting() {
    let start = lettered(4);
    check!(mprotect(start + PAGE, 1, PROT_READ), survey::<4>(start));
    check!(mprotect(start + 2 * PAGE, PAGE + 1, PROT_NONE), survey::<4>(start));
    check!(mprotect(start, 0, PROT_NONE), survey::<4>(start));
    check!(mprotect(start, 4 * PAGE, READ_WRITE), survey::<4>(start));
    check!(mprotect(start + 1, PAGE, PROT_READ));
    check!(mprotect(start, PAGE, 0x100));
    check!(mprotect(start, usize::MAX - 4095, PROT_READ));
    check!(mprotect(WILD, PAGE, PROT_READ));
    fact!(survey::<4>(start));

    // This is how malloc takes memory into use.
    let reserved = pages(3, PROT_NONE);
    check!(mprotect(reserved + PAGE, PAGE, READ_WRITE), survey::<3>(reserved));

    let start = lettered_before_hole(1, 1);
    check!(mprotect(start + PAGE, PAGE, READ_WRITE));
    check!(mprotect(start, 2 * PAGE, READ_WRITE));
    fact!(survey::<2>(start));

    lettered_file(1);
    let reader = reopen(c"file", O_RDONLY);
    let shared = must(sys!(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, reader, 0)));
    let private = must(sys!(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, reader, 0)));
    check!(mprotect(shared, PAGE, READ_WRITE));
    check!(mprotect(private, PAGE, READ_WRITE), (byte(shared), byte(private)));
}

pub(crate) fn unmapping() {
    let start = lettered(5);
    check!(munmap(start + 1, PAGE));
    check!(munmap(start, 0));
    check!(munmap(start, usize::MAX - 4095));
    check!(munmap(start + PAGE, 1), survey::<5>(start));
    check!(munmap(start + PAGE, PAGE), survey::<5>(start));
    check!(munmap(start, 2 * PAGE + 1), survey::<5>(start));
    check!(munmap(start + 4 * PAGE, PAGE), survey::<5>(start));
    check!(uname(start));
    check!(mmap(start, 3 * PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0), |at| survey::<5>(at));
}

pub(crate) fn remapping() {
    const TO_ADDRESS: i32 = MREMAP_MAYMOVE | MREMAP_FIXED;

    let start = lettered(4);
    check!(mremap(start, 4 * PAGE, 4 * PAGE, 0, NULL), |at| at - start);
    check!(mremap(start, 4 * PAGE, PAGE + 1, 0, NULL), |at| (at - start, survey::<4>(start)));
    check!(mremap(start, 2 * PAGE, 3 * PAGE, 0, NULL), |at| (at - start, survey::<4>(start)));
    // The second page is in the way.
    check!(mremap(start, PAGE, 2 * PAGE, 0, NULL));
    check!(mremap(start, PAGE, 3 * PAGE, MREMAP_MAYMOVE, NULL), |at| {
        (at == start, survey::<3>(at), survey::<2>(start))
    });

    let start = lettered(3);
    must(sys!(mprotect(start, 2 * PAGE, PROT_READ)));
    check!(mremap(start, 3 * PAGE, 4 * PAGE, MREMAP_MAYMOVE, NULL));
    check!(mremap(start, 2 * PAGE, 16 * MEBIBYTE, MREMAP_MAYMOVE, NULL), |at| {
        (survey::<3>(at), byte(at + 16 * MEBIBYTE - 1), survey::<3>(start))
    });

    // This is how realloc grows a block, again and again.
    let (mut block, mut size) = (lettered(1), PAGE);
    while size < 4 * MEBIBYTE {
        block = must(check!(mremap(block, size, 4 * size, MREMAP_MAYMOVE, NULL), |at| {
            (byte(at), byte(at + size - 1), store(at + 4 * size - 1, b'z'))
        }));
        size *= 4;
        pages(1, READ_WRITE);
    }

    let (source, target) = (lettered(3), lettered(4));
    check!(mremap(source + PAGE, PAGE, 2 * PAGE, TO_ADDRESS, target), |at| {
        (at - target, survey::<3>(source), survey::<4>(target))
    });
    let source = lettered(2);
    check!(mremap(source, 2 * PAGE, PAGE, TO_ADDRESS, target), |at| {
        (at - target, survey::<2>(source), survey::<4>(target))
    });
    let source = lettered(1);
    check!(mremap(source, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL), |at| {
        (byte(at), byte(source))
    });

    let start = lettered_before_hole(3, 1);
    check!(mremap(start + 1, PAGE, PAGE, 0, NULL));
    check!(mremap(start, PAGE, 0, 0, NULL));
    check!(mremap(start, PAGE, PAGE, BAD_FLAG, NULL));
    check!(mremap(start, PAGE, PAGE, MREMAP_FIXED, target));
    check!(mremap(start, PAGE, PAGE, TO_ADDRESS, target + 1));
    check!(mremap(start, 2 * PAGE, 2 * PAGE, TO_ADDRESS, start + PAGE));
    check!(mremap(start, PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL));
    check!(mremap(start + 3 * PAGE, PAGE, 2 * PAGE, MREMAP_MAYMOVE, NULL));
    check!(mremap(start, 4 * PAGE, 5 * PAGE, MREMAP_MAYMOVE, NULL));
    check!(mremap(WILD, PAGE, 2 * PAGE, MREMAP_MAYMOVE, NULL));
    fact!(survey::<4>(start));
}

pub(crate) fn remapping_files() {
    let fd = lettered_file(4);
    let start = map_file(fd, 3, MAP_SHARED);
    must(sys!(munmap(start + PAGE, 2 * PAGE)));
    check!(mremap(start, PAGE, 2 * PAGE, 0, NULL), |at| (at - start, survey::<3>(start)));
    check!(mremap(start, PAGE, 4 * PAGE, MREMAP_MAYMOVE, NULL), |at| {
        (survey::<4>(at), store(at + 3 * PAGE, b'x'), file_byte(fd, 3 * PAGE), survey::<2>(start))
    });

    let start = map_file(fd, 2, MAP_PRIVATE);
    store(start, b'y');
    must(sys!(close(fd)));
    check!(mremap(start, PAGE, 3 * PAGE, MREMAP_MAYMOVE, NULL), |at| survey::<3>(at));
}

pub(crate) fn syncing() {
    let fd = lettered_file(2);
    let start = map_file(fd, 2, MAP_SHARED);
    store(start, b'x');
    check!(msync(start, 2 * PAGE, MS_SYNC), file_byte(fd, 0));
    check!(msync(start, 1, MS_ASYNC | MS_INVALIDATE));
    check!(msync(start, 0, 0));
    check!(msync(lettered(1), PAGE, MS_SYNC));
    check!(msync(start + 1, PAGE, MS_SYNC));
    check!(msync(start, PAGE, MS_SYNC | MS_ASYNC));
    check!(msync(start, PAGE, BAD_FLAG));
    check!(msync(lettered_before_hole(1, 1), 2 * PAGE, MS_SYNC));
    check!(msync(WILD, PAGE, MS_SYNC));
}

pub(crate) fn advising() {
    let start = lettered(3);
    check!(madvise(start, 3 * PAGE, MADV_RANDOM));
    check!(madvise(start, 3 * PAGE, MADV_SEQUENTIAL));
    check!(madvise(start, 3 * PAGE, MADV_NORMAL));
    check!(madvise(start, 3 * PAGE, MADV_WILLNEED));
    check!(madvise(start, 3 * PAGE, MADV_HUGEPAGE));
    check!(madvise(start, 3 * PAGE, MADV_NOHUGEPAGE));
    check!(madvise(start, 3 * PAGE, MADV_DONTDUMP));
    check!(madvise(start, 3 * PAGE, MADV_DODUMP));
    check!(madvise(start, 3 * PAGE, MADV_COLD));
    check!(madvise(start, 3 * PAGE, MADV_PAGEOUT));
    check!(madvise(start, 3 * PAGE, MADV_POPULATE_READ));
    check!(madvise(start, 3 * PAGE, MADV_POPULATE_WRITE));
    check!(madvise(read_only(), PAGE, MADV_POPULATE_WRITE));
    check!(madvise(start, 3 * PAGE, MADV_UNMERGEABLE));
    check!(madvise(start, 0, MADV_DONTNEED), survey::<3>(start));
    check!(madvise(start + PAGE, 1, MADV_DONTNEED), survey::<3>(start));
    // The old contents may or may not survive, but what is stored afterwards does.
    check!(madvise(start, PAGE, MADV_FREE), (store(start, b'x'), survey::<3>(start)));
    check!(madvise(start, PAGE, MADV_REMOVE));

    let fd = lettered_file(3);
    let (private, shared) = (map_file(fd, 3, MAP_PRIVATE), map_file(fd, 3, MAP_SHARED));
    store(private, b'p');
    store(shared + PAGE, b's');
    check!(madvise(private, PAGE, MADV_DONTNEED), byte(private));
    check!(madvise(shared, 3 * PAGE, MADV_DONTNEED), survey::<3>(shared));
    check!(madvise(shared, PAGE, MADV_FREE));
    check!(madvise(private, PAGE, MADV_REMOVE));
    check!(madvise(shared, PAGE, MADV_REMOVE), (survey::<3>(shared), file_byte(fd, 0)));
    let shared = must(sys!(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)));
    store(shared, b's');
    check!(madvise(shared, PAGE, MADV_DONTNEED), byte(shared));
    check!(madvise(shared, PAGE, MADV_REMOVE), byte(shared));

    check!(madvise(start + 1, PAGE, MADV_NORMAL));
    check!(madvise(start, usize::MAX, MADV_NORMAL));
    check!(madvise(start, PAGE, 7777));
    check!(madvise(start, 0, 7777));
    check!(madvise(WILD, PAGE, MADV_NORMAL));
    check!(madvise(lettered_before_hole(1, 1), 2 * PAGE, MADV_NORMAL));
}

pub(crate) fn program_break() {
    let current = check!(brk(NULL), |at| at > 0);
    check!(brk(WILD), |at| at == current);
    let page = (current + PAGE - 1) / PAGE * PAGE;
    check!(brk(page + PAGE + 1), |at| (at - page, store(page + PAGE, b'x'), survey::<3>(page)));
    check!(brk(page + PAGE), |at| (at - page, survey::<3>(page)));
    check!(brk(page + 2 * PAGE), |at| (at - page, survey::<3>(page)));
    check!(msync(page + 2 * PAGE, PAGE, MS_SYNC));
    check!(brk(current), |at| at == current);
}

pub(crate) fn locking() {
    let start = pages(4, READ_WRITE);
    must(sys!(madvise(start, 4 * PAGE, MADV_NOHUGEPAGE)));
    must(sys!(munmap(start + 3 * PAGE, PAGE)));
    let mut resident = [7_u8; 4];
    check!(mincore(start, 2 * PAGE + 1, &mut resident), resident);
    check!(mlock(start + PAGE + 1, 1));
    check!(mlock2(start + 2 * PAGE, PAGE, MLOCK_ONFAULT));
    check!(mincore(start, 3 * PAGE, &mut resident), resident);
    check!(mincore(start, 0, NULL));
    check!(mincore(start, 4 * PAGE, &mut resident));
    check!(mincore(start + 1, 1, &mut resident));
    check!(mincore(start, PAGE, NULL));
    check!(mincore(start, 2 * PAGE, at_edge(&[0])));

    // Locked pages cannot be discarded.
    check!(madvise(start + PAGE, PAGE, MADV_DONTNEED));
    check!(munlock(start + PAGE, 1));
    check!(madvise(start + PAGE, PAGE, MADV_DONTNEED));
    check!(madvise(start + 2 * PAGE, PAGE, MADV_DONTNEED));
    check!(madvise(start + 2 * PAGE, PAGE, MADV_DONTNEED_LOCKED));
    let locked = check!(mmap(NULL, PAGE, READ_WRITE, ANONYMOUS | MAP_LOCKED, -1, 0), |_at| true);
    check!(mincore(locked, PAGE, &mut resident), resident[0]);
    check!(madvise(locked, PAGE, MADV_DONTNEED));
    check!(munlockall());
    check!(madvise(start + 2 * PAGE, PAGE, MADV_DONTNEED));

    let hole = lettered_before_hole(1, 1) + PAGE;
    check!(mlock(hole, 1));
    check!(munlock(hole - 1, 2));
    check!(mlock(start, 0));
    check!(mlock2(start, PAGE, BAD_FLAG));
    check!(mlock(protected(), 1));

    let global = i64::from(MEMBARRIER_CMD_GLOBAL);
    check!(membarrier(MEMBARRIER_CMD_QUERY, 0), |commands| commands & global);
    check!(membarrier(MEMBARRIER_CMD_GLOBAL, 0));
    check!(membarrier(MEMBARRIER_CMD_GLOBAL, 1));
    check!(membarrier(BAD_FLAG, 0));
}
