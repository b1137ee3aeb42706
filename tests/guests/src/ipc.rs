//! System V and POSIX IPC. Each scenario makes a private object, and removes it.

use crate::fixtures::*;
use crate::linux::*;
use crate::memory::pages::*;

/// No object has this id.
const NO_ID: i32 = -1;
/// The bits of an id that are its index.
const INDEX: i64 = 0x7fff;

/// The owner, the group and the mode in a `struct ipc_perm`.
fn permissions(status: &[i64]) -> (i64, i64, Octal) {
    (status[0] >> 32, status[1] & 0xffff_ffff, Octal(status[2] >> 32))
}

fn set_mode(status: &mut [i64], mode: i64) {
    status[2] = status[2] & 0xffff_ffff | mode << 32;
}

pub(crate) fn semaphores() {
    /// In words: the times of the last operation and change, the count, and the end.
    /// WALI's `struct semid_ds` lacks the padding that x86-64 has.
    const FIELDS: [usize; 4] =
        if cfg!(target_arch = "wasm32") { [6, 7, 8, 11] } else { [6, 8, 10, 13] };
    const NOWAIT: i16 = 0o4000;
    const UNDO: i16 = 0x1000;

    check!(semget(IPC_PRIVATE, -1, 0o600));
    let id = check!(semget(IPC_PRIVATE, 3, 0o600), |_id| true);
    let mut values = [7_u16; 4];
    check!(semctl(id, 0, SETALL, &[1_u16, 2, 3]));
    check!(semctl(id, 0, SETALL, &[1_u16, 2, u16::MAX]));
    check!(semctl(id, 0, SETALL, at_edge(&[0; 5])));
    check!(semctl(id, 0, SETALL, NULL));
    check!(semctl(id, 1, SETVAL, 9));
    check!(semctl(id, 1, SETVAL, -1));
    check!(semctl(id, 1, GETVAL, WILD));
    check!(semctl(id, 3, GETVAL, 0));
    check!(semctl(id, 0, GETALL, &mut values), values);
    check!(semctl(id, 0, GETALL, read_only()));
    check!(semctl(NO_ID, 0, GETALL, &mut values));

    check!(semop(id, &[[0_i16, -1, 0], [2, 4, UNDO]], 2));
    check!(semop(id, &[0_i16, -1, NOWAIT], 1));
    check!(semop(id, &[3_i16, 1, 0], 1));
    check!(semop(id, &[0_i16; 3], 0));
    check!(semop(id, &[0_i16; 3], 1 << 30));
    check!(semop(id, at_edge(&[0; 11]), 2));
    check!(semtimedop(id, &[2_i16, -1, UNDO], 1, &MILLISECOND));
    check!(semtimedop(id, &[0_i16, -1, 0], 1, &MILLISECOND));
    check!(semtimedop(id, &[0_i16; 3], 1, WILD));
    check!(semtimedop(id, NULL, 1, NULL));
    check!(semctl(id, 0, GETALL, &mut values), values);
    check!(semctl(id, 0, GETPID, 0), |last| last == sys!(getpid()));
    check!(semctl(id, 0, GETNCNT, 0));
    check!(semctl(id, 0, GETZCNT, 0));

    let mut status = [-1_i64; 14];
    let fields = |status: [i64; 14]| {
        let [operated, changed, count, end] = FIELDS.map(|word| status[word]);
        (permissions(&status), operated > 0, changed > 0, count, end)
    };
    check!(semctl(id, 0, IPC_STAT, &mut status), fields(status));
    set_mode(&mut status, 0o700);
    check!(semctl(id, 0, IPC_SET, &status));
    check!(semctl(id, 0, IPC_STAT, &mut status), fields(status));
    check!(semctl(id, 0, IPC_STAT, WILD));
    check!(semctl(id, 0, IPC_SET, NULL));
    // These take an index into Linux's table, which is the low bits of an id.
    check!(semctl(id & INDEX, 0, SEM_STAT, &mut status), |found| (found == id, fields(status)));
    check!(semctl(id & INDEX, 0, SEM_STAT_ANY, &mut status), |found| found == id);
    let mut limits = [-1; 11];
    check!(semctl(0, 0, IPC_INFO, &mut limits), |_last| limits);
    check!(semctl(0, 0, SEM_INFO, at_edge(&[0; 39])));
    check!(semctl(id, 0, 77, 0));
    check!(semctl(id, 0, IPC_RMID, 0));
    check!(semctl(id, 0, GETALL, &mut values));
}

pub(crate) fn message_queues() {
    #[repr(C)]
    struct Message(i64, [u8; 8]);

    let id = check!(msgget(IPC_PRIVATE, 0o600), |_id| true);
    let mut into = Message(0, [0; 8]);
    check!(msgsnd(id, &Message(1, *b"first..."), 5, 0));
    check!(msgsnd(id, &Message(1 << 40, *b"second.."), 6, 0));
    check!(msgsnd(id, at_edge(&[1; 12]), 4, 0));
    check!(msgsnd(id, at_edge(&[1; 11]), 4, 0));
    check!(msgsnd(id, &Message(0, [0; 8]), 1, 0));
    check!(msgsnd(id, NULL, 0, 0));
    check!(msgsnd(NO_ID, &Message(1, [0; 8]), 1, 0));

    // The bytes and the messages in the queue, and a word beyond the struct.
    let mut status = [-1_i64; 16];
    let fields = |status: [i64; 16]| (permissions(&status), status[9], status[10], status[15]);
    check!(msgctl(id, IPC_STAT, &mut status), fields(status));
    set_mode(&mut status, 0o700);
    check!(msgctl(id, IPC_SET, &status));
    check!(msgctl(id, IPC_STAT, &mut status), fields(status));
    check!(msgctl(id, IPC_STAT, WILD));
    check!(msgctl(id & INDEX, MSG_STAT, &mut status), |found| (found == id, fields(status)));
    check!(msgctl(id & INDEX, MSG_STAT_ANY, &mut status), |found| found == id);
    let mut limits = [-1; 9];
    check!(msgctl(0, IPC_INFO, &mut limits), |_last| limits);
    check!(msgctl(0, MSG_INFO, at_edge(&[0; 31])));
    check!(msgctl(id, 77, NULL));

    check!(msgrcv(id, &mut into, 8, 1_i64 << 40, IPC_NOWAIT), (into.0, Text(into.1)));
    check!(msgrcv(id, &mut into, 2, 0, IPC_NOWAIT));
    check!(msgrcv(id, &mut into, 2, 0, IPC_NOWAIT | MSG_NOERROR), (into.0, Text(into.1)));
    check!(msgrcv(id, WILD, 8, 0, IPC_NOWAIT));
    check!(msgrcv(id, &mut into, 8, 0, IPC_NOWAIT));
    check!(msgctl(id, IPC_RMID, NULL));
}

pub(crate) fn shared_memory() {
    check!(shmget(IPC_PRIVATE, 0, 0o600));
    let id = check!(shmget(IPC_PRIVATE, 2 * PAGE + 1, 0o600), |_id| true);
    let mut status = [-1_i64; 15];
    let attached = || {
        let mut status = [0_i64; 14];
        sys!(shmctl(id, IPC_STAT, &mut status));
        status[11]
    };
    let first = check!(shmat(id, NULL, 0), |at| (at % PAGE, store(at + PAGE, b'x'), attached()));
    check!(shmctl(id, IPC_STAT, &mut status), (permissions(&status), status[6], status[14]));
    set_mode(&mut status, 0o700);
    check!(shmctl(id, IPC_SET, &status));
    check!(shmctl(id, SHM_LOCK, NULL));
    check!(shmctl(id, SHM_UNLOCK, NULL));
    check!(shmctl(id, IPC_STAT, read_only()));
    check!(shmctl(id & INDEX, SHM_STAT, &mut status), |found| (found == id, status[6]));
    check!(shmctl(id & INDEX, SHM_STAT_ANY, &mut status), |found| found == id);
    let mut limits = [-1_i64; 10];
    check!(shmctl(0, IPC_INFO, &mut limits), |_last| limits);
    check!(shmctl(0, SHM_INFO, at_edge(&[0; 48])), |_last| true);
    check!(shmctl(0, SHM_INFO, at_edge(&[0; 47])));
    check!(shmctl(id, 77, NULL));
    // The segment now goes with its last attachment, however the scenario ends.
    check!(shmctl(id, IPC_RMID, NULL));

    let second = check!(shmat(id, NULL, SHM_RDONLY), |at| (survey::<3>(at), attached()));
    check!(mprotect(second, PAGE, READ_WRITE));
    check!(shmat(NO_ID, NULL, 0));
    check!(shmat(id, NULL, SHM_REMAP));
    check!(shmdt(second + PAGE));
    check!(shmdt(second + 1));
    check!(shmdt(second), (survey::<3>(second), attached()));
    check!(shmdt(second));

    let place = lettered(5);
    check!(shmdt(place));
    check!(shmat(id, place, 0));
    check!(shmat(id, place + 1, SHM_REMAP));
    check!(shmat(id, place + PAGE + 1, SHM_REMAP | SHM_RND), |at| (at - place, survey::<5>(place)));
    // What has taken the place of a part of the segment stays.
    must(sys!(mmap(place + PAGE, PAGE, PROT_READ, ANONYMOUS | MAP_FIXED, -1, 0)));
    check!(shmdt(place + PAGE), (survey::<5>(place), attached()));

    let moved = MREMAP_MAYMOVE | MREMAP_FIXED;
    check!(mremap(first, 3 * PAGE, 3 * PAGE, moved, place), |at| (survey::<3>(at), attached()));
    check!(shmdt(first));
    check!(shmdt(place), survey::<3>(place));
    check!(shmctl(id, IPC_STAT, &mut status));
}

/// A name for a POSIX queue. Names are shared by the whole system, so it is made to be unique.
pub(crate) fn queue_name() -> [u8; 33] {
    let mut name = *b"thinwall-oracle-................\0";
    must(sys!(getrandom(&mut name[16..32], 16, 0)));
    name[16..32].iter_mut().for_each(|byte| *byte = b'a' + *byte % 26);
    name
}

pub(crate) fn posix_queues() {
    let name = queue_name();
    let (create, limits) = (O_RDWR | O_CREAT | O_EXCL, [0_i64, 2, 8, 0, 0, 0, 0, 0]);

    check!(mq_open(&name, O_RDWR, 0, NULL));
    check!(mq_open(&name, create, 0o600, &[0_i64; 8]));
    check!(mq_open(&name, create, 0o600, WILD));
    check!(mq_open(WILD, create, 0o600, NULL));
    let queue = check!(mq_open(&name, create, 0o600, &limits));
    check!(mq_open(&name, create, 0o600, &limits));
    check!(mq_unlink(&name));
    check!(mq_unlink(&name));
    check!(fcntl(queue, F_GETFD, 0));

    let (mut buffer, mut priority) = ([0_u8; 8], -1);
    check!(mq_timedsend(queue, b"low", 3, 1, NULL));
    check!(mq_timedsend(queue, WILD, 3, 1, NULL));
    check!(mq_timedsend(queue, b"urgent", 6, 9, &NO_TIME));
    check!(mq_timedsend(queue, b"full", 4, 0, &NO_TIME));
    check!(mq_timedsend(queue, b"much too long", 13, 0, NULL));
    check!(mq_timedsend(CLOSED, b"x", 1, 0, NULL));

    let mut old = [-1_i64; 9];
    check!(mq_getsetattr(queue, NULL, &mut old), old);
    check!(mq_timedreceive(queue, &mut buffer, 8, &mut priority, NULL), (Text(buffer), priority));
    check!(mq_timedreceive(queue, &mut buffer, 7, NULL, NULL));
    check!(mq_timedreceive(queue, &mut buffer, 8, WILD, NULL));
    check!(mq_timedreceive(queue, &mut buffer, 8, NULL, &NO_TIME));
    check!(mq_getsetattr(queue, &[O_NONBLOCK.into(), 0, 0, 0, 0, 0, 0, 0_i64], NULL));
    check!(mq_timedreceive(queue, &mut buffer, 8, NULL, NULL));
    check!(mq_getsetattr(queue, WILD, NULL));
    check!(mq_getsetattr(0, NULL, &mut old));
}
